"""The cache as tools see it: every fault is a miss, and every wait is bounded.

Nothing here knows a tool. A tool declares a `Kind`, and says which `Item` it looks for.
"""

from kerncache._session import record, refresh
from kerncache._session.context import Budget, context
from kerncache._session.kind import Artifact, Files, Form, Item, Kind, Leasing
from kerncache._session.lookup import Lookup
from kerncache._session.record import Record
from kerncache._session.session import Session, session

__all__ = [
    "Artifact", "Budget", "Files", "Form", "Item", "Kind", "Leasing", "Lookup", "Record",
    "Session", "context", "record", "refresh", "session",
]  # fmt: skip
