"""When a key has been silent for too long. Only time spent listening counts."""

from streambayes.inputs.memory import SEEN, Memory


class Idleness:
    def __init__(self, memory: Memory, limit: float) -> None:
        self.limit = limit
        self.unheard = 0.0
        """The seconds so far in which no message could have reached us."""
        self._memory = memory

    def note(self, key: str, now: float) -> None:
        self._memory.put((SEEN, key, ""), now - self.unheard)

    def is_idle(self, key: str, now: float) -> bool:
        """A key that was imported, or is older than `expire_idle` itself, starts its wait now."""
        seen: float | None = self._memory.get((SEEN, key, ""))
        if seen is None:
            self.note(key, now)
        return seen is not None and now - self.unheard - seen > self.limit
