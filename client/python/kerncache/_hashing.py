"""Names a configuration by its content."""

import dataclasses
import enum
import hashlib
import os
from collections.abc import Mapping, Set

_TORCH_VALUES = ("dtype", "device", "layout", "memory_format")


def config_hash(config: object) -> str:
    """Returns 64 hex digits that are the same for equal configurations, in any process.

    Takes None, booleans, numbers, strings, bytes, paths, enums, torch's dtypes and devices,
    anything with a `uuid()` method, and lists, tuples, sets, mappings and dataclasses of these.
    The order of a mapping or set does not count. Anything else raises TypeError, since hashing
    its repr() or its pickle would give a new name in each process, or one name to two things.
    """
    try:
        return _digest(config, "config").hex()
    except RecursionError:
        raise ValueError("config contains itself, or is nested too deeply") from None


def _digest(value: object, where: str) -> bytes:
    tag, content = _encode(value, where)
    return hashlib.sha256(tag.encode() + b"\0" + content).digest()


def _encode(value: object, where: str) -> tuple[str, bytes]:
    kind = type(value)
    if callable(uuid := getattr(value, "uuid", None)) and not isinstance(value, type):
        if (identity := uuid()) is None:
            raise TypeError(f"{where}.uuid() returned None, which means that it cannot be cached")
        return "uuid", _digest(identity, f"{where}.uuid()")
    match value:
        case None | bool():
            return "constant", repr(value).encode()
        case enum.Enum():
            return f"enum {kind.__qualname__}", _digest(value.value, f"{where}.value")
        case int():
            return "int", hex(value).encode()
        case float():
            return "float", value.hex().encode()
        case str():
            return "str", value.encode(errors="surrogatepass")
        case bytes() | bytearray():
            return "bytes", bytes(value)
        case os.PathLike():
            return "path", os.fsencode(value)
        case list() | tuple():
            return "list", b"".join(_digest(x, f"{where}[{i}]") for i, x in enumerate(value))
        case Set():
            return "set", b"".join(sorted(_digest(x, f"a member of {where}") for x in value))
        case Mapping():
            pairs = (
                _digest(k, f"a key of {where}") + _digest(v, f"{where}[{k!r}]")
                for k, v in value.items()
            )
            return "map", b"".join(sorted(pairs))
    if dataclasses.is_dataclass(kind):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
        return f"dataclass {kind.__qualname__}", _digest(fields, where)
    if kind.__module__ == "torch" and kind.__name__ in _TORCH_VALUES:
        return "torch", repr(value).encode()
    raise TypeError(f"{where} is a {kind.__qualname__}, which has no stable form: give it a uuid()")
