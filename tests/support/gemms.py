"""Runs --gemms inside this process, where it can be switched off again."""

import contextlib
import os
import time
from pathlib import Path

import torch

from support.daemon import Daemon, clean_environment


def gpu_daemon():
    """Races the cuBLAS and the cuDNN that came with torch."""
    packages = os.environ.get("KERNCACHE_CUDA_PATH", str(Path(torch.__file__).parents[1]))
    return Daemon(gpus="0", env=clean_environment() | {"KERNCACHE_CUDA_PATH": packages})


def settle(supplier):
    """Returns once all products so far are counted, and have their plans."""
    while supplier.poll(final=True):
        time.sleep(0.05)


@contextlib.contextmanager
def pytorch_alone(supplier):
    supplier.dispatcher.detach()
    try:
        yield
    finally:
        supplier.dispatcher.attach(supplier.model_numbers)
