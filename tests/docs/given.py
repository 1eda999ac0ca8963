"""given.py [--run] <EXAMPLE: checks a Python example, and gives it what it takes for granted."""

import ast
import inspect
import os
import re
import sys

import kerncache


def names(example):
    given = {
        "kerncache": kerncache,
        "cache_dir": "engine",
        "make_plan": lambda: b"plan",
        "start_engine": lambda: os.makedirs("engine/kernels", exist_ok=True),
        "versions": {"torch": "2.11"},
    }
    if "torch." in example or ".torch" in example:
        import torch

        given |= {"torch": torch, "model": torch.nn.Linear(8, 8), "bias": torch.rand(8)}
        given |= {name: torch.rand(8, 8) for name in ("a", "b", "x", "weight")}
        given |= {f"{name}_weight": torch.rand(8, 8) for name in ("gate", "up", "down")}
        given |= {f"{name}_bias": torch.rand(8) for name in ("up", "down")}
        given |= {"images": torch.rand(2, 3, 8, 8), "filters": torch.rand(4, 3, 3, 3)}
        given |= {"grad_output": torch.rand(2, 4, 4, 4)}
        given |= {name: torch.rand(8, 8).bfloat16() for name in ("tokens", "grad")}
        given |= {"experts": torch.rand(2, 8, 8).bfloat16(), "offs": torch.tensor([3, 8]).int()}
        for name in ("x", "weight", "tokens", "experts"):
            given[f"{name}8"] = given[name].to(torch.float8_e4m3fn)
        given |= {"x_scales": torch.rand(8, 1), "w_scales": torch.rand(1, 8)}
        given |= {"token_scales": torch.rand(8), "expert_scales": torch.rand(2, 8)}
    return given


def check_calls(tree):
    """Each thing that the example calls in our package must exist, and take its arguments."""
    ours = {"kerncache": kerncache}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom) and "kerncache" in ast.unparse(node):
            exec(ast.unparse(node), ours)
    for node in ast.walk(tree):
        name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if re.fullmatch(r"[\w.]+", name) and name.split(".")[0] in ours:
            keywords = {keyword.arg: None for keyword in node.keywords if keyword.arg}
            callee = eval(name, ours)
            if hasattr(callee, "DESCRIPTOR"):
                assert keywords.keys() <= set(callee.DESCRIPTOR.fields_by_name), name
            else:
                inspect.signature(callee).bind_partial(*node.args, **keywords)


def main():
    example = sys.stdin.read()
    check_calls(ast.parse(example))
    if "--run" in sys.argv:
        try:
            exec(example, names(example))
        except (kerncache.Error, RuntimeError) as error:
            if not re.search("cannot tune|NVIDIA", str(error)):
                raise


if __name__ == "__main__":
    main()
