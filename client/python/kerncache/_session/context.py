"""What the hooks share while this process compiles."""

import contextlib
import dataclasses
import threading
import uuid
from collections.abc import Iterator
from typing import Any, ClassVar, TypeVar

from kerncache._settings import MAX_WAIT

_T = TypeVar("_T")


@dataclasses.dataclass
class Budget:
    """The time that a piece of work may spend waiting for other workers, in all its threads."""

    seconds_left: float = dataclasses.field(default_factory=MAX_WAIT.get)
    id: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)


@dataclasses.dataclass
class CompileContext:
    """Its fields hold for all threads, and a compile subprocess gets a copy of them.

    A tool often looks a value up in one call and stores it in another. The call that contains both
    opens a *step*, whose state the inner ones find by its class. Each thread has its own steps.
    """

    # Set while a graph compiles. Without one, each lookup has a budget of its own.
    budget: Budget | None = None
    # Whether the graph that is being compiled must neither read nor write the cache.
    private: bool = False
    # From the start of a graph's compile until it is known that something must be made.
    may_still_hit: bool = False
    # Whether to pad each GEMM of this compile so far: every layer of a model asks the same.
    paddings: dict[str, bool] = dataclasses.field(default_factory=dict)
    open_fresh_caches: int = 0
    framework_disabled_local_timings: bool = False
    # Of the job's wall time, the part that a second of this process's work takes.
    share_of_wall_time: float = 1.0
    _steps: ClassVar[Any] = threading.local()

    def get(self, step: type[_T]) -> _T | None:
        state: _T | None = vars(self._steps).get(step)
        return state

    def set(self, step: type[_T], state: _T | None) -> None:
        vars(self._steps)[step] = state

    @contextlib.contextmanager
    def open(self, step: type[_T], state: _T | None) -> Iterator[None]:
        """With None, hides the step that is open."""
        outer = self.get(step)
        self.set(step, state)
        try:
            yield
        finally:
            self.set(step, outer)


context = CompileContext()
