"""One belief's path from messages to updated states."""

import math
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np

from streambayes.engine.batch import Batch, Rejection, Tally, Update
from streambayes.engine.fleet import Fleet
from streambayes.engine.settings import BeliefSettings
from streambayes.errors import Rejected
from streambayes.inputs.conversion import Conversion
from streambayes.inputs.keys import check_size
from streambayes.inputs.memory import SEEN, Entry, Memory
from streambayes.inputs.reader import Reader
from streambayes.inputs.repeats import Repeats, SeenIds
from streambayes.message import Message
from streambayes.models.kernel import Floats
from streambayes.models.sequence import N

APPLIED, MISSING, DUPLICATE, FILTERED = "applied", "missing", "duplicate", "filtered"


class Source(NamedTuple):
    """One input, ready to read."""

    reader: Reader
    conversion: Conversion
    repeats: Repeats
    remembers: bool


@dataclass
class Changes:
    """What a store must write to catch up with a belief."""

    keys: list[str]
    rows: Floats
    removed: list[str] = field(default_factory=list)
    memory: dict[Entry, Any] = field(default_factory=dict)


class Feed:
    """Collects a batch's events with `read`, and applies them with `flush`."""

    def __init__(
        self, name: str, settings: BeliefSettings, zone: tzinfo | None, tracks_changes: bool
    ) -> None:
        self.name, self.settings = name, settings
        self.fleet = Fleet(name, settings)
        self.memory = Memory(tracks_changes)
        self.tally = Tally()
        self.awake_since = -math.inf
        """Time before this does not make a key idle: nobody was listening."""
        self.present = math.nan
        """The ceiling for event times in a log that has no arrival times."""
        self._kind = settings.model.value_kind()
        self._parse = self._kind.parse
        self._idle = settings.expire_idle
        self.sources: list[Source] = []
        for input_name, source in settings.all_inputs().items():
            reader = Reader(source, settings.model.feature_paths(), zone, self.memory)
            repeats = Repeats(input_name, source, self.memory)
            remembers = bool(repeats.compares or source.counter or source.id)
            self.sources.append(Source(reader, Conversion(source, self._kind), repeats, remembers))
        self._id_window = max(source.id_window for source in settings.all_inputs().values())
        self._ids = SeenIds(self.memory, self._id_window)
        self._last_stamp = math.nan
        self._events: list[tuple[int, str, int, Any, float, float]] = []
        self._new_keys: list[str] = []
        self._changed: set[str] | None = set() if tracks_changes else None

    def load(self, stored: Changes) -> None:
        self.fleet.load(stored.keys, stored.rows)
        self.memory.load(stored.memory)
        self._ids = SeenIds(self.memory, self._id_window)

    def read(
        self, matches: list[tuple[Source, str]], message: Message, index: int, batch: Batch
    ) -> None:
        """Take in one message. Of several inputs, the first that finds an observation counts."""
        outcomes: list[str | Rejected] = []
        for source, topic_key in matches:
            reader = source.reader
            try:
                if reader.split is None:
                    item = reader.decode(message.payload)
                    outcome = self._take(source, item, topic_key, message.arrival, index, batch)
                    if outcome is APPLIED:
                        return
                    found: list[str | Rejected] = [outcome]
                else:
                    found = self._take_each(source, message, topic_key, index, batch)
            except Rejected as error:
                found = [error]
            if APPLIED in found or DUPLICATE in found:
                outcomes = found
                break
            if not outcomes or any(isinstance(each, Rejected) for each in found):
                outcomes = found
        for each in outcomes:
            if isinstance(each, Rejected):
                self._reject(str(each), index, batch)
            elif each is not APPLIED:
                self.tally[each] += 1

    def _take_each(
        self, source: Source, message: Message, topic_key: str, index: int, batch: Batch
    ) -> list[str | Rejected]:
        assert source.reader.split is not None
        outcomes: list[str | Rejected] = []
        for item in source.reader.split(message):
            try:
                if type(item) is Rejected:
                    raise item
                outcomes.append(self._take(source, item, topic_key, message.arrival, index, batch))
            except Rejected as error:  # one bad reading does not spoil its neighbours
                outcomes.append(error)
        return outcomes or [FILTERED]

    def _take(
        self, source: Source, item: Any, key: Any, arrival: float, index: int, batch: Batch
    ) -> str:
        """Queue one item's event, or say why it has none."""
        reader, conversion, _, remembers = source
        if item is None:
            return MISSING
        if reader.where and not reader.wanted(item):
            return FILTERED
        if reader.key_parts and (key := reader.full_key(key, item)) is None:
            return MISSING
        if self._idle is not None and key in self.fleet.rows:
            self._note_activity(key, arrival, batch)

        reading = item if reader.value is None else reader.value(item)
        if conversion.measures:
            reading = conversion.measure(reading)
        if counts := remembers and reader.settings.counter:
            value = None if reading is None or (type(reading) is list and None in reading) else 0.0
        else:
            value = self._value(source, reading, item)
        if value is None:
            return MISSING

        stamp = arrival
        if reader.time is not None:
            near = arrival if arrival == arrival else self._last_stamp
            self._last_stamp = stamp = reader.stamp(reader.time(item), near)
            if arrival != arrival:
                arrival = self.present

        row = self.fleet.rows.get(key)
        if row is None:
            row = self._admit(key, arrival, remembers)
        if remembers:
            time = stamp if stamp == stamp else arrival
            if reader.id is not None and self._ids.is_repeat(key, reader.id(item), arrival):
                return DUPLICATE
            repeats = source.repeats
            if repeats.compares and repeats.is_repeat(
                key, reading if counts else self._shown(value), time
            ):
                return DUPLICATE
            if counts:
                had_total, several = repeats.has_total(key), type(reading) is list
                gains = repeats.increase(key, reading if several else [reading], time)
                if gains is None:
                    return DUPLICATE if had_total else MISSING
                if (value := self._value(source, gains if several else gains[0], item)) is None:
                    return MISSING
        self._events.append((index, key, row, value, stamp, arrival))
        return APPLIED

    def _value(self, source: Source, reading: Any, item: Any) -> Any:
        if source.conversion.decides:
            reading = source.conversion.decide(reading)
        if source.reader.features:
            reading = [reading, *(get(item) for get in source.reader.features)]
        return self._parse(reading)

    def _shown(self, value: Any) -> Any:
        """A label by name and not by position, which an edited config may change."""
        return self._kind.show(value if type(value) is tuple else (value,))

    def _admit(self, key: str, arrival: float, remembers: bool) -> int:
        check_size(key)
        if len(self.fleet.rows) >= self.settings.max_keys:
            raise Rejected(f"a new key would exceed max_keys ({self.settings.max_keys})")
        if remembers:  # the key now exists, if only to hold a counter's first total
            self._mark_changed([key])
        else:
            self._new_keys.append(key)
        if self._idle is not None:
            self.memory.put((SEEN, key, ""), arrival)
        return self.fleet.add(key)

    def _reject(self, reason: str, index: int, batch: Batch) -> None:
        self.tally["rejected"] += 1
        batch.rejections.append(Rejection(index, self.name, reason))

    def flush(self, batch: Batch) -> None:
        if not self._events:
            return
        indexes, keys, rows, values, stamps, arrivals = zip(*self._events, strict=True)
        self._events = []
        verdicts, trace = self.fleet.apply(
            np.array(rows, np.int64),
            np.array(values, np.float64).reshape(len(rows), -1),
            np.array(stamps, np.float64),
            np.array(arrivals, np.float64),
            self.fleet.width if batch.traced else 0,
        )
        if verdicts is not None:
            for event in np.flatnonzero(verdicts):
                reason = self.fleet.refusal(verdicts[event], values[event])
                self._reject(reason, indexes[event], batch)
            kept = np.flatnonzero(verdicts == 0)
            indexes, keys = (tuple(part[event] for event in kept) for part in (indexes, keys))
            trace = trace[kept]
            for key in self._new_keys:
                if not self.fleet.table[self.fleet.rows[key], N]:
                    self._forget(key)
                    self.fleet.remove(key)
        self._new_keys = []
        if keys:
            self.tally[APPLIED] += len(keys)
            self._mark_changed(keys)
            batch.updates.append(Update(self.fleet, indexes, keys, trace))

    def _is_idle(self, key: str, now: float) -> bool:
        seen: float = self.memory.get((SEEN, key, "")) or self.awake_since
        return self._idle is not None and now - max(seen, self.awake_since) > self._idle

    def _note_activity(self, key: str, arrival: float, batch: Batch) -> None:
        # Checked on arrival too, so that the result does not depend on when `expire` runs.
        if self._is_idle(key, arrival):
            self.flush(batch)
            if key in self.fleet.rows:
                self.fleet.table[self.fleet.rows[key]] = self.fleet.empty_row
                self._forget(key)
                self._mark_changed([key])
        self.memory.put((SEEN, key, ""), arrival)

    def expire(self, now: float) -> list[str]:
        """Remove the keys that have been silent for `expire_idle`, and return them."""
        if self._idle is None:
            return []
        idle = [key for key in self.fleet.rows if self._is_idle(key, now)]
        for key in idle:
            self._forget(key)
            self.fleet.remove(key)
        self._mark_changed(idle)
        return idle

    def _forget(self, key: str) -> None:
        self.memory.drop((SEEN, key, ""))
        for source in self.sources:
            source.repeats.forget(key)

    def _mark_changed(self, keys: Any) -> None:
        if self._changed is not None:
            self._changed.update(keys)

    def take_changes(self) -> Changes:
        assert self._changed is not None, "this feed does not track changes"
        changed, self._changed = self._changed, set()
        keys = [key for key in changed if key in self.fleet.rows]
        removed = [] if len(keys) == len(changed) else sorted(changed.difference(keys))
        return Changes(keys, self.fleet.snapshot(keys), removed, self.memory.take_changes())
