"""Asks the daemon for a tuned GEMM."""

import contextlib
import math
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kerncache._client.api import Client
from kerncache._client.transport import Transport
from kerncache.v1 import tuner_pb2 as pb

_TRITON_NAMES = {
    "BLOCK_M": "block_m",
    "BLOCK_N": "block_n",
    "BLOCK_K": "block_k",
    "GROUP_M": "group_m",
    "SPLIT_K": "split_k",
}


def tune(
    client: Client,
    problem: pb.Problem,
    *,
    gpu_model: str = "",
    configs: Iterable[Any] = (),
    refine: bool = False,
    max_wait: float = math.inf,
) -> pb.TuneResult | None:
    """Returns the result for `problem`, or None if its job still runs after `max_wait` seconds.

    The job then goes on, and a later call picks up its result. `configs`, each a `Config` or a
    `triton.Config`, replace the daemon's own search. Failures raise `kerncache.Error`.
    """
    request = pb.TuneRequest(
        problem=problem,
        gpu_model=gpu_model,
        configs=[as_config(config) for config in configs],
        refine=refine,
    )
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        request.visible_gpus = visible.encode(errors="replace").decode()
    return await_result(client, request, max_wait)


def await_result(client: Client, request: pb.TuneRequest, max_wait: float) -> pb.TuneResult | None:
    request.no_wait = max_wait <= 0
    deadline = time.monotonic() + max_wait
    events = client._transport.connection.stream("Tuner/Tune", request, pb.TuneEvent)
    with contextlib.closing(events):
        for event in events:
            if event.HasField("result"):
                return event.result
            if time.monotonic() >= deadline:
                break
    return None


def batch_tune(
    transport: Transport, requests: Sequence[pb.TuneRequest], stored_only: bool
) -> Iterator[pb.BatchTuneResponse]:
    if requests:
        batch = pb.BatchTuneRequest(requests=requests, stored_only=stored_only)
        stream = transport.connection.stream("Tuner/BatchTune", batch, pb.BatchTuneResponse)
        with contextlib.closing(stream):
            yield from stream


def as_config(config: Any) -> pb.Config:
    """Takes a `Config`, or a `triton.Config` with BLOCK_SIZE_M or BLOCK_M and so on."""
    if isinstance(config, pb.Config):
        return config
    if not hasattr(config, "kwargs"):
        raise TypeError(f"expected a Config or a triton.Config, not {type(config).__name__}")
    given = {name.upper().replace("_SIZE", ""): value for name, value in config.kwargs.items()}
    if missing := [name for name in ("BLOCK_M", "BLOCK_N", "BLOCK_K") if name not in given]:
        raise ValueError(f"the config lacks {', '.join(missing)}: {config}")
    fields = {field: given[name] for name, field in _TRITON_NAMES.items() if name in given}
    # Triton's 1 means no pipeline. The shortest one here has two stages.
    return pb.Config(num_warps=config.num_warps, num_stages=max(config.num_stages, 2), **fields)
