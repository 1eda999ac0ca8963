"""Shares the C++ and CUDA that PyTorch compiles."""
