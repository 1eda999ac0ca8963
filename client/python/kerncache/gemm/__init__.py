"""Fetches GEMMs from the daemon and launches them, without PyTorch. See also kerncache.torch."""

from kerncache.gemm._launcher import Launcher
from kerncache.gemm._tuning import tune
from kerncache.v1.tuner_pb2 import Config, Conv2dWeightGrad, EpilogueStep, Matmul, Problem

__all__ = ["Config", "Conv2dWeightGrad", "EpilogueStep", "Launcher", "Matmul", "Problem", "tune"]
