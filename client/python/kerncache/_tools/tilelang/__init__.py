"""The plug-in for TileLang, in two layers: whole kernels, and below them what nvcc makes."""
