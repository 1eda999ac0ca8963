"""One rank of a job on gloo that trains with tensor parallelism and a compiled optimizer."""

import json
import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from frames import call_eager_kernels
from torch import nn
from torch._dynamo.utils import compilation_time_metrics
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def train(compile, mesh, learning_rate):
    torch.manual_seed(0)
    block = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))
    parallelize_module(block, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    optimizer = torch.optim.AdamW(block.parameters(), lr=torch.tensor(learning_rate))
    model, step = compile(block), compile(optimizer.step)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(2, 4)).square().sum().backward()
        step()
    return [each.full_tensor() for each in block.parameters()]


def main(rendezvous, learning_rate):
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(
        "gloo", f"file://{rendezvous}", timedelta(seconds=240), world_size, rank
    )
    call_eager_kernels()
    arguments = dist.init_device_mesh("cpu", (world_size,)), float(learning_rate)
    compiled, eager = train(torch.compile, *arguments), train(lambda f: f, *arguments)
    torch.testing.assert_close(compiled, eager, rtol=1e-3, atol=1e-3)
    dist.destroy_process_group()
    steps = ("bytecode_tracing", "aot_collect_metadata", "GraphLowering.run")
    print(json.dumps([each for each in steps if each in compilation_time_metrics]))


if __name__ == "__main__":
    main(*sys.argv[1:])
