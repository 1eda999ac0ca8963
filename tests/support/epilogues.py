"""Epilogues as `kerncache tune --epilogue` takes them, and what they mean in PyTorch."""

from kerncache.gemm import EpilogueStep

USUAL = {
    # The product is the up projection, and the tile is the gate.
    "swiglu": "load_tile; sigmoid 1; multiply 1 2; multiply 3 0; store 0; store 4",
    # The product is the activation's gradient. It stores those of the gate and the up projection.
    "swiglu_backward": "load_tile; load_tile; sigmoid 1; multiply 1 3; multiply 0 4; constant 1;"
    " subtract 6 3; multiply 1 7; add 6 8; multiply 3 9; multiply 0 2; multiply 11 10; store 12;"
    " store 5",
    # With a bias. It stores the activation's input too.
    "gelu": "load_row; add 0 1; constant 0.70710678; multiply 2 3; erf 4; constant 0.5;"
    " multiply 2 6; multiply 7 5; add 7 8; store 2; store 9",
    # It stores the gradients of that input and of the bias.
    "gelu_backward": "load_tile; constant 0.70710678; multiply 1 2; erf 3; constant 0.5;"
    " multiply 4 5; add 6 5; multiply 3 3; constant -1; multiply 8 9; exp 10; constant 0.39894228;"
    " multiply 11 12; multiply 13 1; add 7 14; multiply 0 15; store 16; store_column_sums 16",
    "scaled_residual": "load_column; load_tile; multiply 0 1; add 2 3; store 4",
}


def parse(text):
    steps = []
    for name, *numbers in map(str.split, text.upper().split(";")):
        if name == "CONSTANT":
            steps.append(EpilogueStep(operation=name, constant=float(numbers[0])))
        else:
            steps.append(EpilogueStep(operation=name, operands=map(int, numbers)))
    return steps


def name_of(step):
    return EpilogueStep.Operation.Name(step.operation).lower()


def evaluate(steps, product, inputs):
    """Returns the stores, and then any column sums, in the type of `product`."""
    import torch

    functions = {
        "subtract": torch.sub,
        "if_positive": lambda x, a, b: torch.where(x > 0, a, b),
        **dict.fromkeys(["round", "store", "store_column_sums"], lambda x: x),
    }
    values, inputs = [product], iter(inputs)
    for step in steps:
        if (name := name_of(step)).startswith("load"):
            value = next(inputs).to(product.dtype)
            value = value[:, None] if name == "load_column" else value
        elif name == "constant":
            value = product.new_tensor(step.constant)
        else:
            function = functions.get(name) or getattr(torch, name)
            value = function(*(values[number] for number in step.operands))
        values.append(value.expand_as(product))
    named = list(zip(map(name_of, steps), values[1:], strict=True))
    sums = [value.sum(0) for name, value in named if name == "store_column_sums"]
    return [value for name, value in named if name == "store"] + sums
