"""The logs that each belief has been warmed from. Call these inside a transaction."""

from collections.abc import Container, Iterable

import msgspec

from streambayes.store.database import Database

_NAME = "logs"


class CountedLog(msgspec.Struct, frozen=True):
    belief: str
    name: str
    """What the log was called then. Only messages use it."""
    last_line: int
    size: int
    digest: str
    opening: str


class CountedLogs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def of(self, beliefs: Container[str]) -> list[CountedLog]:
        return [log for log in self._all() if log.belief in beliefs]

    def add(self, logs: Iterable[CountedLog]) -> None:
        self._database.put(_NAME, list(dict.fromkeys([*self._all(), *logs])))

    def forget(self, belief: str) -> None:
        self._database.put(_NAME, [log for log in self._all() if log.belief != belief])

    def _all(self) -> list[CountedLog]:
        try:
            return msgspec.convert(self._database.get(_NAME) or [], list[CountedLog])
        except msgspec.ValidationError:
            raise self._database.damaged("the list of counted logs is unreadable") from None
