"""Messages in, updated beliefs out. It does no I/O and reads no clock, so replay equals live."""

from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo

from streambayes.engine.batch import Batch, Tally
from streambayes.engine.feed import Changes, Feed
from streambayes.engine.router import Router
from streambayes.engine.settings import BeliefSettings
from streambayes.message import Message


class Engine:
    def __init__(
        self,
        beliefs: Mapping[str, BeliefSettings],
        zone: tzinfo | None,
        is_own_output: Callable[[str], bool],
        tracks_changes: bool = False,
    ) -> None:
        self.feeds = {
            name: Feed(name, settings, zone, tracks_changes) for name, settings in beliefs.items()
        }
        self.router = Router(self.feeds.values(), is_own_output)
        self.unread = Tally()
        """Messages that no belief was given."""
        self._positions = {name: position for position, name in enumerate(beliefs)}
        self._changed: set[Feed] = set()

    def process(self, messages: Sequence[Message], traced: bool = False) -> Batch:
        """Apply a batch. With `traced`, keep the state after each event, for its record."""
        batch = Batch(traced)
        router = self.router
        active: set[Feed] = set()
        for index, message in enumerate(messages):
            routes = router[message.topic]
            if not routes:
                self.unread["unmatched"] += 1
            elif message.retained:
                self.unread["retained"] += 1
            else:
                for feed, matches in routes:
                    feed.read(matches, message, index, batch)
                    active.add(feed)
        for feed in active:
            feed.flush(batch)
        self._changed |= active
        batch.updates.sort(key=lambda update: self._positions[update.fleet.name])
        batch.rejections.sort(key=lambda bad: (bad.message, self._positions[bad.belief]))
        return batch

    def expire(self, name: str, now: float) -> list[str]:
        """Remove a belief's idle keys, and return them."""
        self._changed.add(self.feeds[name])
        return self.feeds[name].expire(now)

    def take_changes(self) -> dict[str, Changes]:
        """What has changed since the last call, by belief."""
        changed, self._changed = self._changed, set()
        return {feed.name: feed.take_changes() for feed in changed}

    def tally(self) -> Tally:
        total = Tally(self.unread)
        for feed in self.feeds.values():
            total.update(feed.tally)
        return total
