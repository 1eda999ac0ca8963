"""One rank of a DDP job on gloo. It reports its gradients' bits, to be compared between starts."""

import argparse
import gc
import hashlib
import json
import os
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch._dynamo.backends.distributed import SubmodCompiler
from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.utils.checkpoint import checkpoint

WIDTH = 128


class Model(nn.Module):
    """Each layer fills a bucket, and passes a transposed view to the next."""

    def __init__(self, checkpointed):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.checkpointed = checkpointed

    def forward(self, x):
        for layer in self.layers:
            x = layer(x).t().t()
        if self.checkpointed:
            x = checkpoint(lambda x: nn.functional.dropout(x) * x, x, use_reentrant=False)
        return x


def train(checkpointed, dynamic):
    torch._dynamo.reset()
    torch.manual_seed(0)
    model = Model(checkpointed)
    compiled = torch.compile(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.05))
    torch.manual_seed(dist.get_rank())
    for rows in (6, 10) if dynamic else (6, 6):
        output = compiled(torch.randn(rows, WIDTH))
        output.backward(torch.ones_like(output))
    gradients = torch.stack([layer.weight.grad for layer in model.layers])
    assert gradients.isfinite().all()
    return hashlib.sha256(gradients.cpu().numpy().tobytes()).hexdigest()


class ScaleByRank(CustomGraphPass):
    def __call__(self, graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.addmm.default):
            node.update_kwarg("alpha", dist.get_rank() + 1)

    def uuid(self):
        return "the same on all ranks"


def rank_dependent_product():
    with config.patch(post_grad_custom_post_pass=ScaleByRank()):
        return torch.compile(lambda x: torch.addmm(x, x, x))(torch.ones(2, 2))[0, 0].item()


def collect_garbage_in_each_bucket():
    """As Python may at any time. That runs the destructors of what earlier buckets have left."""
    compile_bucket = SubmodCompiler.compile_submod

    def collect_and_compile(*args):
        gc.collect()
        return compile_bucket(*args)

    SubmodCompiler.compile_submod = collect_and_compile
    gc.freeze()  # What the imports made would only slow it down.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rendezvous", help="a file that the ranks share")
    args = parser.parse_args()

    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    timeout = timedelta(seconds=240)
    dist.init_process_group("gloo", f"file://{args.rendezvous}", timeout, world_size, rank)
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    dist._DEFAULT_FIRST_BUCKET_BYTES = 1 << 15  # Dynamo refuses buckets that are smaller.

    collect_garbage_in_each_bucket()
    gradients = [train(checkpointed=False, dynamic=True), train(checkpointed=True, dynamic=False)]
    caching = {
        name: count
        for group in ("inductor", "aot_autograd")
        for name, count in counters[group].items()
        if name.endswith(("cache_hit", "cache_miss", "cache_bypass"))
    }
    report = {"gradients": gradients, "product": rank_dependent_product(), **caching}
    dist.destroy_process_group()
    print(json.dumps(report))


if __name__ == "__main__":
    main()
