"""Shares the timings from which Inductor picks its kernels."""
