"""Tries features for `python -m kerncache`, since one can fit and still cache nothing."""

import contextlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch

from kerncache._client.transport import Transport, Value
from kerncache._hooks.wrapping import Hook
from kerncache._session import session
from kerncache._tools.torch.internals import AOT_GRAPHS, DISPATCHER, FRAMES, FX_GRAPHS
from kerncache.gemm._build import compiler
from kerncache.gemm._dispatch.dispatcher import Dispatcher
from kerncache.v1 import cache_pb2 as pb

_KINDS = {FX_GRAPHS: "fx_graph", AOT_GRAPHS: "aot_autograd", FRAMES: "frame"}
# One of two ranks, without the slow probes of the CPU and without compile subprocesses.
_JOB = {"WORLD_SIZE": "2", "TORCHINDUCTOR_VEC_ISA_OK": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}


class _InMemory(Transport):
    """Stands in for the daemon, so that a trial needs none and leaves nothing behind."""

    def __init__(self) -> None:
        super().__init__(namespace="trial", read_namespaces=())
        self._values: dict[str, Value] = {}
        self.stored_kinds: set[str] = set()

    def fetch(self, request: pb.GetRequest) -> Value | None:
        return self._values.get(str(request.key))

    def store(self, key: pb.Key, files: Any, *details: Any, **more: Any) -> None:
        self._values[str(key)] = Value(pb.Entry(key=key), dict(files))
        self.stored_kinds.add(key.kind)

    def report(self, request: pb.ReportRequest, process: pb.Process) -> None:
        pass

    def lease(self, *request: Any, **more: Any) -> Any:
        return contextlib.nullcontext(pb.LeaseEvent.GRANTED)


def run(hooks: Sequence[Hook]) -> dict[Hook, str]:
    """Returns a new verdict for those of the hooks whose trial fails or cannot be made."""
    if not shutil.which(shlex.split(compiler())[0]):
        return {hook: "needs a C++ compiler" for hook in (*_KINDS, DISPATCHER) if hook in hooks}
    daemon, verdicts = _InMemory(), {}
    session.link.transport = daemon
    try:
        if DISPATCHER in hooks:
            Dispatcher().attach(gpu_models=[])
    except Exception as error:
        verdicts[DISPATCHER] = f"OFF: {error}"
    try:
        hits, problem = _kinds_that_hit(daemon), "a second compile of one function did not hit"
    except Exception as error:
        hits, problem = set(), f"torch.compile failed: {error}".partition("\n")[0]
    missed = (hook for hook, kind in _KINDS.items() if hook in hooks and kind not in hits)
    return verdicts | dict.fromkeys(missed, f"OFF: {problem}")


def _kinds_that_hit(daemon: _InMemory) -> set[str]:
    """Those that a first compile stores, and a second with empty local caches does not."""
    stored = []
    for _ in range(2):
        with (
            tempfile.TemporaryDirectory() as directory,
            mock.patch.dict(os.environ, _JOB, TORCHINDUCTOR_CACHE_DIR=directory),
        ):
            daemon.stored_kinds = set()
            torch.compiler.reset()
            torch.compile(lambda x: x @ x)(torch.ones(2, 2))
            stored.append(daemon.stored_kinds)
    return stored[0] - stored[1]
