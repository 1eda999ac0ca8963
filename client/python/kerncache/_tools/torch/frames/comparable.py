"""Puts a stored frame in the form in which --check compares it."""

import pickle

from kerncache._session import Files, Form
from kerncache._tools.torch.flatten import Flattener
from kerncache._tools.torch.frames.packing import unpack_unresolved

# Dynamo notes even a number that it never uses, such as a counter. One that it uses has a guard.
_RULES = {"scalar": type}


def of_frame(files: Files) -> Form:
    """Leaves out the description of the live objects, which loading the frame has compared."""
    frame = pickle.loads(files[""])
    guards, _ = unpack_unresolved(frame.guards)
    shapes = guards.shape_guards and guards.shape_guards.python_code_parts.exprs
    parts = {
        "its graphs": "\n".join(f"{each.key} {each.guards}" for each in frame.graphs),
        "its guards": "\n".join(frame.description.guards),
        "its guards on sizes": "\n".join(shapes or ()),
    }
    return Form(parts | dict(Flattener(_RULES).flatten(unpack_unresolved(frame.result))))
