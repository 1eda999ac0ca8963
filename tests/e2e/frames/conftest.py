import json
import re

import pytest
from support.workers import through_kerncache

HEAD = """
import dataclasses, enum, functools, os, threading
import torch, torch.distributed as dist, torch.nn as nn, torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

class Holder(nn.Module):
    def __init__(self, child):
        super().__init__()
        self.child = child
    def forward(self, x):
        return self.child(x) - 1

def train(step, make_optimizer, layer=None, steps=2):
    torch.manual_seed(0)
    layer = layer or nn.Linear(4, 2)
    optimizer = make_optimizer(layer.parameters())
    for _ in range(steps):
        layer(torch.ones(3, 4)).square().sum().backward()
        step(optimizer)
    return [getattr(each, 'to_local', each.detach)() for each in layer.parameters()]

def mesh():
    if not dist.is_initialized():
        dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)
    return dist.init_device_mesh('cpu', (1,))

def parallel():
    from torch.distributed.tensor import parallel as tp
    torch.manual_seed(0)
    block = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 2, bias=False))
    plan = {'0': tp.ColwiseParallel(), '1': tp.RowwiseParallel()}
    return tp.parallelize_module(block, mesh(), plan)
"""


@pytest.fixture
def start_cases(daemon, workers, tmp_path_factory):
    """Starts a job, with an empty local directory, on one version of each case's text."""

    def start(cases, version=0, **env):
        directory = tmp_path_factory.mktemp("cases")
        for name, text in cases.items():
            chosen = re.sub(
                "«(.*?)[|](.*?)»", lambda match: match[version + 1], text, flags=re.DOTALL
            )
            (directory / f"case_{name}.py").write_text(HEAD + chosen)
        settings = {"KERNCACHE_SKIP_TRACING": 1, "TORCHINDUCTOR_COMPILE_THREADS": 1}
        settings |= {"TORCHINDUCTOR_VEC_ISA_OK": 1, "GLOO_SOCKET_IFNAME": "lo"}
        return workers.start("frames.py", directory, env=through_kerncache(daemon) | settings | env)

    return start


@pytest.fixture
def run_cases(start_cases):
    """Returns each case's report, having checked its answer against eager mode."""

    def run(cases, version=0, **env):
        outcome = start_cases(cases, version, **env).finish()
        reports = {name.removeprefix("case_"): each for name, each in outcome.report.items()}
        assert {name: each["error"] for name, each in reports.items() if "error" in each} == {}
        agrees = {
            n: r["compiled"] == pytest.approx(r["eager"], abs=1e-4) for n, r in reports.items()
        }
        assert [name for name in reports if not agrees[name]] == []
        assert outcome.messages == []
        return reports

    return run


@pytest.fixture
def reasons(daemon):
    """Returns all that `kerncache why` says of frames."""

    def ask():
        misses = json.loads(daemon.cli("why", "--limit", "200", "--json").stdout)["misses"]
        return [(m["key"]["name"], m["reason"]) for m in misses if m["key"]["kind"] == "frame"]

    return ask
