"""NCCL and RCCL: a model of their algorithms, their test logs, prediction and diagnosis."""
