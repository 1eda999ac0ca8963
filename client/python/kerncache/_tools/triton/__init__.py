"""Triton's kernels, launchers and autotuning results, with or without PyTorch."""
