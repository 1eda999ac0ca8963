"""A worker that compiles a graph and saves it, as vLLM and MagiCompiler do with each piece."""

import json
import tempfile

import torch
from torch._inductor import standalone_compile


def backend(graph, inputs):
    compiled = standalone_compile(graph, inputs, dynamic_shapes="from_tracing_context")
    compiled.save(path=f"{tempfile.mkdtemp()}/piece")
    return compiled


# A matrix product needs no C++.
print(json.dumps(torch.compile(torch.mm, backend=backend)(*torch.ones(2, 2, 2)).tolist()))
