"""The Pareto frontier of steps against bandwidth, and whether the lower bound can be attained."""
