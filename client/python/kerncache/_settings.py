"""The table of every variable that the package reads. The C++ client has the same rules.

A bad setting must not end a job that only has the cache switched on, so it costs one warning and
the default is used. A program that makes its own `Client` reads with `strict`, and gets an error.
"""

import os
import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar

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
# The host is printable ASCII without a slash. gRPC's own way to name a resolver may come first.
_HOST_AND_PORT = r"((?:dns:(?://[!-.0-~]*)?/)?[!-.0-~]+):\s*\+?([0-9]{1,9})\s*"

TABLE: list["Setting[Any]"] = []


class Setting(Generic[_T]):
    """`parse` refuses a value with ValueError. One without `help` is set by kerncache itself."""

    def __init__(self, name: str, parse: Callable[[str], _T], default: str, help: str = "") -> None:
        self.name, self.parse, self.default, self.help = f"KERNCACHE_{name}", parse, default, help
        TABLE.append(self)

    def get(self, strict: bool = False) -> _T:
        """An empty variable counts as unset."""
        try:
            return self.parse(os.environ.get(self.name) or self.default)
        except ValueError as error:
            if strict:
                raise ValueError(f"{self.name}: {error}") from None
            from kerncache._report import warn_once  # Most processes never need logging.

            warn_once(self.name, f"ignoring {self.name}: {error}")
            return self.parse(self.default)

    def is_set(self) -> bool:
        return bool(os.environ.get(self.name))

    def export(self, text: str) -> None:
        os.environ[self.name] = text


def _seconds(text: str) -> float:
    """Reads a number of seconds, or a duration such as "500ms" or "1h 30min"."""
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


def _timeout(text: str) -> float:
    if (seconds := _seconds(text)) <= 0:
        raise ValueError("it must be positive")
    return seconds


def _text(text: str) -> str:
    """Refuses what protobuf could not send."""
    if text.encode(errors="ignore").decode() != text:
        raise ValueError(f"{text!r} is not UTF-8")
    return text


def _label(text: str) -> str:
    if (size := len(_text(text).encode())) > 128:
        raise ValueError(f"a label has from 1 to 128 bytes, not {size}")
    return text


def _list(text: str) -> list[str]:
    return [item.strip() for item in _text(text).split(",") if item.strip()]


def _endpoint(text: str) -> str:
    if not text or text.removeprefix("unix:") not in ("", text):
        return text
    if (match := re.fullmatch(_HOST_AND_PORT, text)) and 0 < int(match[2]) < 65536:
        return f"{match[1]}:{int(match[2])}"
    raise ValueError(f"{text!r} is neither unix:DIR/grpc.sock nor HOST:PORT")


def _one_of(values: dict[str, _T]) -> Callable[[str], _T]:
    def parse(text: str) -> _T:
        if text not in values:
            raise ValueError(f"{text!r} is not {' or '.join(values)}")
        return values[text]

    return parse


_flag = _one_of({"0": False, "1": True})
_mode = _one_of({"0": "", "1": "skip", "check": "check"})

ENABLE = Setting("ENABLE", _flag, "0", "1 switches every cache on, as `kerncache run` does")
ENDPOINT = Setting("ENDPOINT", _endpoint, "", "unix:DIR/grpc.sock or HOST:PORT")
NAMESPACE = Setting("NAMESPACE", _text, "", "The namespace to write, instead of your own")
READ_NAMESPACES = Setting("READ_NAMESPACES", _list, "", "Namespaces to read first")
LABEL = Setting("LABEL", _label, "", "The label of the run, instead of the script's name")
TIMEOUT = Setting("TIMEOUT", _timeout, "10s", "How long the daemon may be silent")
MAX_WAIT = Setting("MAX_WAIT", _seconds, "5m", "How long one graph's compile may wait for others")
REFRESH = Setting("REFRESH", _flag, "0", "1 makes everything again, as --refresh does")
CHECK = Setting("CHECK", _flag, "0", "1 makes each hit again and compares the two, as --check does")
SKIP_TRACING = Setting("SKIP_TRACING", _mode, "0", "1 or check, as with --skip-tracing")
GEMMS = Setting("GEMMS", _flag, "0", "1 runs GEMMs on tuned kernels, as --gemms does")
FREEZE_GEMMS = Setting("FREEZE_GEMMS", _flag, "0", "1 uses only the GEMM plans stored at the start")
PRELOAD = Setting("PRELOAD", str, "", "Archives for your own daemon to import once")
SHARE = Setting("SHARE", str, "", "A directory through which your entries reach other nodes")
TRUSTED_USERS = Setting("TRUSTED_USERS", _list, "", "Other users whose daemon may serve you")
TOKEN = Setting("TOKEN", str, "", "For TCP: a token from the daemon's configuration")
TLS_CA = Setting("TLS_CA", str, "", "For TCP: the PEM file that vouches for the daemon")
TLS_CERT = Setting("TLS_CERT", str, "", "For TCP: a client certificate")
TLS_KEY = Setting("TLS_KEY", str, "", "For TCP: that certificate's key")
PLAINTEXT = Setting("PLAINTEXT", _flag, "0", "1 for TCP without TLS")

RUN = Setting("RUN", str, "")  # The run's id, a space, and its label.
PROGRAM = Setting("PROGRAM", str, "kerncache")
AUTOSTART = Setting("AUTOSTART", _flag, "0")  # `kerncache run` set ENDPOINT to the user's daemon.
RUN_HOST = Setting("RUN_HOST", str, "")  # Where `kerncache run` looks after the user's daemon.
REFRESH_SINCE = Setting("REFRESH_SINCE", float, "0")
