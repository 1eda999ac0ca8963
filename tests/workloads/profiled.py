"""A worker that leaves only a profile of Dynamo's, for code that reads a variable."""

import json
import os

import torch


@torch.compile(backend="eager")
def scale(x):
    return x * len(os.environ["API_KEY"])


print(json.dumps([scale(torch.ones(size)).sum().item() for size in (2, 3)]))
