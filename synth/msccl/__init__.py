"""MSCCL XML, described in docs/running.md.

`exporting` writes it, through `slicing`, `buffers` and `threadblocks`. `judge` checks anyone's, through
`structure`, `interpreter` and `memory`. The two sides share only the format and the runtimes' limits.
"""
