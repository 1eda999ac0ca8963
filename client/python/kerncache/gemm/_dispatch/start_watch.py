"""Tells when a job has finished starting. Until then the tuner stays off its GPU.

A server measures the free memory around a trial pass, and takes all the rest for its cache. It
would count what the tuner holds meanwhile as its own.
"""

import contextlib

import torch

# It has started after this many polls with GEMMs in which its memory did not grow,
_STEADY_POLLS = 4
# or after this long without GEMMs and growth, as when it only replays CUDA graphs.
_QUIET_SECONDS = 120.0


class StartWatch:
    """Not thread-safe."""

    def __init__(self) -> None:
        self._most_memory = 0
        self._steady_polls = 0
        self._last_activity = 0.0  # None yet.
        self._is_over = False

    def is_over(self, now: float, has_multiplied: bool) -> bool:
        """To be called at each poll."""
        if self._is_over or not (has_multiplied or self._last_activity):
            return self._is_over
        memory = 0
        with contextlib.suppress(RuntimeError):  # A job's own allocator keeps no statistics.
            memory = sum(map(torch.cuda.memory_reserved, range(torch.cuda.device_count())))
        has_grown = memory > self._most_memory
        self._most_memory = max(memory, self._most_memory)
        self._steady_polls = 0 if has_grown else self._steady_polls + has_multiplied
        if has_multiplied or has_grown:
            self._last_activity = now
        is_quiet = now - self._last_activity > _QUIET_SECONDS
        self._is_over = self._steady_polls >= _STEADY_POLLS or is_quiet
        return self._is_over
