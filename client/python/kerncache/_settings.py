"""Reads settings from the environment, by the same rules as the C++ client.

A bad setting must not end a job that only has the cache switched on, so it costs one warning and
the default is used. A program that makes its own `Client` reads them with `strict`, and is told.
"""

import os
import re
from collections.abc import Callable
from typing import TypeVar

from kerncache._report import warn_once

_T = TypeVar("_T")

_UNITS = {
    0.001: "ms",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    7 * 86400: "w week weeks",
}
_SECONDS_PER_UNIT = {name: seconds for seconds, names in _UNITS.items() for name in names.split()}
_NUMBER = r"\d+(?:\.\d*)?"
_CENTURY = 100 * 365 * 86400


def setting(variable: str, parse: Callable[[str], _T], default: _T, strict: bool = False) -> _T:
    """`parse` refuses a value with ValueError. An empty variable counts as unset."""
    text = os.environ.get(variable)
    if not text:
        return default
    try:
        return parse(text)
    except ValueError as error:
        if strict:
            raise ValueError(f"{variable}: {error}") from None
        warn_once(variable, f"ignoring {variable}: {error}")
        return default


def seconds_from_environment(variable: str, default: float) -> float:
    """Reads a number of seconds, or a duration such as "500ms" or "1h 30min"."""
    return setting(variable, parse_seconds, default)


def parse_seconds(text: str) -> float:
    words = text.strip().lower()
    if re.fullmatch(_NUMBER, words):
        words += "s"
    if re.fullmatch(rf"(?:\s*{_NUMBER}\s*[a-z]+)+", words):
        parts = re.findall(rf"({_NUMBER})\s*([a-z]+)", words)
        if all(unit in _SECONDS_PER_UNIT for _, unit in parts):
            seconds = sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts)
            if seconds <= _CENTURY:
                return seconds
    raise ValueError(f"{text!r} is not a duration: write one like 90s, 1h30m or 7d")


def parse_timeout(text: str) -> float:
    if (seconds := parse_seconds(text)) <= 0:
        raise ValueError("it must be positive")
    return seconds


def parse_text(text: str) -> str:
    """Refuses what protobuf could not send."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{text!r} is not UTF-8") from None
    return text


def parse_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
