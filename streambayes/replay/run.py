"""Running the engine over logs."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from streambayes.config import Config
from streambayes.engine.engine import Engine
from streambayes.errors import LogError
from streambayes.logs import LogOptions, LogProblem, read_logs
from streambayes.message import Message
from streambayes.models.sequence import N

_FINAL_CHUNK = 10_000
_TRACED_NUMBERS = 4_000_000  # bounds the memory of a batch of wide states


def log_options_for(config: Config, options: LogOptions) -> LogOptions:
    """The options, completed by what the config knows: its time zone and its only topic."""
    inputs = [
        source for belief in config.beliefs.values() for source in belief.all_inputs().values()
    ]
    topics = {source.topic for source in inputs}
    only = topics.pop() if len(topics) == 1 and not inputs[0].pattern.captures else None
    return replace(
        options, zone=config.zone(), default_topic=only and inputs[0].pattern.example({})
    )


def _stop_at(problem: LogProblem) -> None:
    raise LogError(str(problem))


@dataclass
class Replay:
    config: Config
    engine: Engine
    options: LogOptions = field(default_factory=LogOptions)
    on_problem: Callable[[LogProblem], None] | None = None
    """Told of each bad line and rejected message. None stops at the first."""
    on_progress: Callable[[int, int | None], None] | None = None

    def records(self, logs: Sequence[str | Path], final: bool = False) -> Iterator[list[bytes]]:
        """Chunks of encoded records: one for each event, or with `final` one for each key."""
        self._topics: dict[str, None] = {}
        self._clock = float("nan")
        for feed in self.engine.feeds.values():
            feed.present = time.time()
        options = log_options_for(self.config, self.options)
        width = sum(feed.fleet.width for feed in self.engine.feeds.values())
        size = max(_TRACED_NUMBERS // width, 100)
        for messages in read_logs(logs, options, self._bad_line, self.on_progress):
            if len(self._topics) < 3:
                self._topics.update(dict.fromkeys(message.topic for message in messages[:100]))
            for start in range(0, len(messages), size):
                yield from self._process(messages[start : start + size], final)
        if not self.engine.tally()["applied"]:
            raise LogError(f"{', '.join(map(str, logs))}: no event was applied: {self._why_none()}")
        if final:
            yield from self._final_records()

    def _process(self, messages: list[Message], final: bool) -> Iterator[list[bytes]]:
        self._check_timed(messages[0])
        batch = self.engine.process(messages, traced=not final)
        self._clock = messages[-1].arrival
        problems = [
            LogProblem(messages[index].source, messages[index].line, f"{belief}: {reason}")
            for index, belief, reason in batch.rejections
        ]
        if not final:
            stops_at = batch.rejections[0].message if problems and not self.on_problem else None
            yield batch.encoded_records(before=stops_at)
        for problem in problems:
            (self.on_problem or _stop_at)(problem)

    def _check_timed(self, message: Message) -> None:
        if message.arrival == message.arrival:
            return
        for name, belief in self.config.beliefs.items():
            for source in belief.all_inputs().values():
                if (belief.uses_time() or source.repeat_window) and not source.time_path():
                    raise LogError(
                        f"{message.source}: {name} depends on time, and this log has none; name "
                        "its time column with --time, or a path in the payload with input.time"
                    )

    def _bad_line(self, problem: LogProblem) -> None:
        self.engine.unread["rejected"] += 1
        (self.on_problem or _stop_at)(problem)

    def _final_records(self) -> Iterator[list[bytes]]:
        for name, feed in self.engine.feeds.items():
            self.engine.expire(name, self._clock)
            keys = [key for key, row in feed.fleet.rows.items() if feed.fleet.table[row, N]]
            for start in range(0, len(keys), _FINAL_CHUNK):
                yield feed.fleet.records(keys[start : start + _FINAL_CHUNK]).encode()

    def _why_none(self) -> str:
        tally = self.engine.tally()
        if not tally.total():
            return "it holds no messages"
        beliefs = self.config.beliefs.values()
        wanted = dict.fromkeys(s.topic for belief in beliefs for s in belief.all_inputs().values())
        causes = {
            "unmatched": f"its topics ({', '.join(list(self._topics)[:3])}) match no input "
            f"({', '.join(list(wanted)[:3])})",
            "retained": "its messages are retained ones, which are not new events",
            "missing": "the values are absent or missing; `check --log` shows what each path finds",
            "filtered": "no message passes `where`",
            "duplicate": "every reading is a repeat",
            "rejected": "its lines or values were rejected",
        }
        # Unmatched traffic is normal, so it is the cause only if there is no other.
        return causes[
            max(
                causes,
                key=lambda name: min(tally[name], 0.5) if name == "unmatched" else tally[name],
            )
        ]
