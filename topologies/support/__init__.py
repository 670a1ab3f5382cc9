"""General helpers of all three packages: errors, files, units, tables and compiled loops."""
