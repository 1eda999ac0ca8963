"""PyTorch. `internals.py` lists every private name that the other modules use."""
