"""The package's one exception."""

import contextlib
from collections.abc import Iterator

MISSES = ("NOT_FOUND", "DATA_LOSS")


class Error(Exception):
    """A call to the daemon failed.

    `code` is the name of a gRPC status, such as "PERMISSION_DENIED". It is "UNAVAILABLE" when no
    daemon can be reached, and "DEADLINE_EXCEEDED" when one does not answer in time.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


@contextlib.contextmanager
def ignoring_miss() -> Iterator[None]:
    try:
        yield
    except Error as error:
        if error.code not in MISSES:
            raise
