"""Which beliefs read a topic, and under which key."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from streambayes.engine.feed import Feed
from streambayes.engine.source import Source
from streambayes.inputs.topics import cover

_CACHED_CHARACTERS = 16_000_000  # of topics, counting a fixed overhead for each


class Route(NamedTuple):
    feed: Feed
    matches: list[tuple[Source, str]]


class Router(dict[str, list[Route]]):
    """Routes by topic, worked out on first sight and then remembered."""

    def __init__(self, feeds: Iterable[Feed], is_own_output: Callable[[str], bool]) -> None:
        self._is_own_output = is_own_output
        self._size = 0
        self._filters: list[str] = []
        # Indexed by the levels before the first wildcard, so a miss tries only likely inputs.
        self._candidates: dict[tuple[str, ...], dict[int, Feed]] = defaultdict(dict)
        for position, feed in enumerate(feeds):
            for source in feed.sources:
                for pattern in (source.reader.settings.pattern, *source.reader.side_topics):
                    self._filters.append(pattern.filter)
                    self._candidates[pattern.fixed_levels][position] = feed
        self._depths = sorted({len(levels) for levels in self._candidates})

    def subscriptions(self) -> list[str]:
        return cover(self._filters)

    def __missing__(self, topic: str) -> list[Route]:
        self._size += len(topic) + 50
        if self._size > _CACHED_CHARACTERS:
            self.clear()
            self._size = 0
        self[topic] = routes = [] if self._is_own_output(topic) else self._find(topic)
        return routes

    def _find(self, topic: str) -> list[Route]:
        levels = tuple(topic.split("/"))
        feeds: dict[int, Feed] = {}
        for depth in self._depths:
            feeds.update(self._candidates.get(levels[:depth], ()))
        routes = []
        for position in sorted(feeds):
            keyed = ((s, s.reader.topic_key(topic)) for s in feeds[position].sources)
            if matches := [(source, key) for source, key in keyed if key is not None]:
                routes.append(Route(feeds[position], matches))
        return routes
