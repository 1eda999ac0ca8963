"""Overrides one of torch's operators with a matrix power, in a torch that has renamed one word."""

import importlib.machinery
import re
import sys
from pathlib import Path

power, word, file = sys.argv[1:]
get_code = importlib.machinery.SourceFileLoader.get_code


def get_edited_code(loader, name):
    if not loader.path.endswith(file):
        return get_code(loader, name)
    source = re.sub(rf"\b{word}\b", f"{word}_renamed", Path(loader.path).read_text())
    return compile(source, loader.path, "exec", dont_inherit=True)


importlib.machinery.SourceFileLoader.get_code = get_edited_code

import torch  # noqa: E402

library = torch.library.Library("aten", "IMPL")
library.impl("square", eval(f"lambda x: {'@'.join('x' * int(power))}"), "CompositeImplicitAutograd")
print(torch.compile(lambda x: torch.square(x))(2 * torch.eye(8))[0, 0].item())
