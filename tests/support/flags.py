"""Sets PyTorch's backend flags, which monkeypatch cannot restore."""

import contextlib


@contextlib.contextmanager
def flag(backend, name, value):
    before = getattr(backend, name)
    setattr(backend, name, value)
    try:
        yield
    finally:
        setattr(backend, name, before)
