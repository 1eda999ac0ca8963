"""Reads settings from the environment."""

import os
import re

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, None: 1, "m": 60, "h": 3600}


def seconds_from_environment(variable: str, default: float) -> float:
    """Reads a number of seconds, or a duration such as "500ms" or "5m"."""
    text = os.environ.get(variable)
    if not text:
        return default
    match = re.fullmatch(r"(\d{1,5}(?:\.\d+)?)(ms|s|m|h)?", text)
    if not match:
        raise ValueError(f"{variable} must be a duration such as 30s or 5m, not {text!r}")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]
