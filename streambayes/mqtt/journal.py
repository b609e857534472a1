"""Which QoS 1 messages were committed, and so must not count if the broker sends them again.

Each message adds its receipt (packet id and checksum), in the same commit as its effect. An entry
is retired once a fence has shown that the broker read its ack. Packet ids repeat, and payloads may
be identical, so a redelivery is matched by its place in the sequence as well.
"""

from array import array
from typing import NamedTuple

import numpy as np

from streambayes.mqtt.client import PACKET_ID, REDELIVERED

MAX_UNFENCED = 30_000
"""Acks wait beyond this. Redelivery then starts within half a cycle of the 65,535 packet ids."""
_REORDERING = 2_000  # how far out of order a broker may redeliver


class JournalChange(NamedTuple):
    start: int
    """The index of the oldest entry that is still needed."""
    first: int
    """The index of the first of `receipts`."""
    receipts: bytes


class Journal:
    def __init__(self, start: int = 0, receipts: bytes = b"") -> None:
        self._start = start
        self._receipts = array("Q", np.frombuffer(receipts, "<u8").tolist())
        self._saved = self._end
        self.reconnected(session_present=True)

    def __len__(self) -> int:
        return len(self._receipts)

    @property
    def _end(self) -> int:
        return self._start + len(self._receipts)

    def reconnected(self, session_present: bool) -> None:
        """Drop the dead connection's acks, and expect what it left unacked to come again."""
        self._owed = array("q")  # entries that this connection delivered, until they are fenced
        self._acked = self._behind_fence = 0
        self._expected = np.array(self._receipts if session_present else [], np.uint64)
        self._expected_start = self._start
        self._frontier: int | None = None

    def admit(self, receipt: int, retained: bool) -> bool:
        """Note a delivery, and return whether it is new."""
        redelivered, receipt = receipt & REDELIVERED, receipt & ~REDELIVERED
        if len(self._expected):
            index = self._find(receipt) if redelivered else None
            self._frontier = max(self._frontier or 0, self._end if index is None else index)
            passed = self._frontier - _REORDERING >= self._expected_start + len(self._expected)
            if passed or not (redelivered or retained):
                self._expected = self._expected[:0]  # the redeliveries have ended
            if index is not None:
                self._owed.append(index)
                return False
        self._owed.append(self._start + len(self._receipts))
        self._receipts.append(receipt)
        return True

    def _find(self, receipt: int) -> int | None:
        expected = self._expected
        position = 0 if self._frontier is None else self._frontier + 1 - self._expected_start
        if self._frontier is None or position >= len(expected) or expected[position] != receipt:
            low = max(position - _REORDERING, 0)
            matches = np.flatnonzero(expected[low : position + MAX_UNFENCED + 1] == receipt)
            if not len(matches):
                return None
            position = low + int(matches[-1])  # an id that came round again was acked before
        expected[position] = 0  # each entry excuses one delivery
        return self._expected_start + position

    def _oldest_needed(self) -> int:
        oldest = int(np.frombuffer(self._owed, np.int64).min()) if self._owed else self._end
        if len(self._expected):
            oldest = min(oldest, 0 if self._frontier is None else self._frontier - _REORDERING)
        return max(oldest, self._start)

    def has_changes(self) -> bool:
        return self._saved != self._end or self._oldest_needed() != self._start

    def take_change(self) -> JournalChange:
        """What the store must commit before `take_acks`."""
        fresh = np.array(self._receipts[self._saved - self._start :], "<u8").tobytes()
        change = JournalChange(self._oldest_needed(), self._saved, fresh)
        self._saved = self._end
        del self._receipts[: change.start - self._start]
        self._start = change.start
        return change

    def take_acks(self) -> list[int]:
        """The packet ids to ack now, in arrival order."""
        ids = []
        limit = min(self._start + MAX_UNFENCED, self._saved)
        for position in range(self._acked, len(self._owed)):
            index = self._owed[position]
            if index >= limit:
                break
            ids.append(self._receipts[index - self._start] & PACKET_ID)
        self._acked += len(ids)
        return ids

    def unfenced(self) -> int:
        return self._acked

    def holds_acks(self) -> bool:
        return self._acked < len(self._owed)

    def fence_sent(self) -> None:
        self._behind_fence = self._acked

    def fence_answered(self) -> None:
        del self._owed[: self._behind_fence]
        self._acked -= self._behind_fence
        self._behind_fence = 0
