"""The package's imports go only down its layers, and never in a circle."""

import ast
import graphlib
from pathlib import Path

import kerncache

PACKAGE = Path(kerncache.__file__).parent
# From the bottom. A module belongs to the longest of these that its name starts with.
LAYERS = [
    ["v1", "_errors", "_report", "_settings", "_hashing", "_environment", "_version"],
    ["_client"],
    ["_session"],
    ["_dependencies"],
    ["_hooks"],
    ["_tools.torch.internals"],
    ["gemm"],
    ["_tools"],
    ["torch"],
    ["__init__", "__main__"],
]


def name_of(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in PACKAGE.rglob("*.py")}


def imports_of(module):
    """Those inside functions count too."""
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {n if n.removeprefix("kerncache.") in MODULES else node.module for n in names}
    ours = (name for name in found if name.partition(".")[0] == "kerncache")
    return {name.partition(".")[2] or "__init__" for name in ours}


def layer_of(module):
    layers = {prefix: number for number, layer in enumerate(LAYERS) for prefix in layer}
    return layers[max((each for each in layers if f"{module}.".startswith(f"{each}.")), key=len)]


def test_no_module_imports_from_a_layer_above():
    edges = [(module, imported) for module in MODULES for imported in imports_of(module)]
    assert len(edges) > len(MODULES)
    assert [(low, high) for low, high in edges if layer_of(high) > layer_of(low)] == []


def test_there_is_no_cycle():
    order = graphlib.TopologicalSorter({module: imports_of(module) for module in MODULES})
    assert set(order.static_order()) == MODULES.keys()


def test_the_layers_below_the_tools_import_no_tool():
    for module, path in MODULES.items():
        if layer_of(module) <= layer_of("_hooks") and module != "_environment":
            imports = (
                n for n in ast.walk(ast.parse(path.read_text())) if "Import" in type(n).__name__
            )
            assert not [
                line for line in map(ast.unparse, imports) if "torch" in line or "triton" in line
            ]


def test_no_folder_has_more_than_15_files():
    for folder in {path.parent for path in MODULES.values()}:
        assert sum(path.is_file() for path in folder.iterdir()) <= 15, folder
