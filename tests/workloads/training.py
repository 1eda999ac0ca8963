"""One rank of a data-parallel training job on gloo, with a collective inside the compiled graph."""

import argparse
import json
import os
from datetime import timedelta

import torch
import torch.distributed as dist
from torch._dispatch.python import no_python_dispatcher
from torch._dynamo.utils import counters
from torch._functorch import partitioners
from torch.distributed._functional_collectives import all_reduce

# Under this option, the ranks agree in a collective on what to save for backward.
OPTION = next(
    filter(vars(partitioners).get, ["_sync_decision_cross_ranks", "_broadcast_rank0_decision"])
)


def loss(weight, x):
    total = all_reduce(x, "sum", dist.group.WORLD)
    return ((x + total) @ weight).sin().mean()


def sync_without_the_gil(*args, sync=getattr(partitioners, OPTION)):  # noqa: B008
    """Avoids a rare deadlock in torch 2.11's gloo.

    Its thread takes the GIL to free a collective while it holds the queue's lock, and the Python
    dispatcher holds the GIL while it queues the next one.
    """
    with no_python_dispatcher():
        return sync(*args)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rendezvous", help="a file that the ranks share")
    parser.add_argument("--sync-decisions", action="store_true", help="compile with collectives")
    args = parser.parse_args()

    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(
        "gloo", f"file://{args.rendezvous}", timedelta(seconds=240), world_size, rank
    )
    setattr(torch._functorch.config, OPTION, args.sync_decisions)
    setattr(partitioners, OPTION, sync_without_the_gil)
    torch.manual_seed(0)
    weight = torch.randn(8, 8, requires_grad=True)
    x = torch.randn(4, 8) + rank

    def gradient(function):
        value = function(weight, x)
        dist.barrier()
        (result,) = torch.autograd.grad(value, weight)
        dist.all_reduce(result)
        return result

    torch.testing.assert_close(gradient(torch.compile(loss, fullgraph=True)), gradient(loss))
    dist.destroy_process_group()
    print(json.dumps({**counters["inductor"], **counters["aot_autograd"], "option": OPTION}))


if __name__ == "__main__":
    main()
