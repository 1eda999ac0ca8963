"""Trains and serves a small model in CUDA graphs, beside an eager twin, on ever new inputs."""

import copy
import json

import torch
from torch import nn
from torch._dynamo.utils import compilation_time_metrics


def steps(model, parameters):
    torch.manual_seed(1)
    optimizer, results = torch.optim.SGD(parameters, lr=0.1), []
    for _ in range(5):
        optimizer.zero_grad()
        loss = model(torch.randn(16, 32, device="cuda")).square().mean()
        loss.backward()
        optimizer.step()
        results.append(loss.item())
    with torch.no_grad():
        results += [model(torch.randn(16, 32, device="cuda")).norm().item() for _ in range(5)]
    return results


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 8)).cuda()
    twin = copy.deepcopy(model)
    replays, replay = [], torch.cuda.CUDAGraph.replay
    torch.cuda.CUDAGraph.replay = lambda graph: replays.append(replay(graph))
    report = {
        "compiled": steps(torch.compile(model, mode="reduce-overhead"), model.parameters()),
        "eager": steps(twin, twin.parameters()),
        "replays": len(replays),
        "traced": len(compilation_time_metrics.get("bytecode_tracing", ())),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
