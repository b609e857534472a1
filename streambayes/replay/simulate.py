"""Logs drawn from a config's own models, with the parameters that produced them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from streambayes.config import Config
from streambayes.engine.settings import BeliefSettings
from streambayes.errors import UsageError
from streambayes.inputs.settings import Input
from streambayes.logs import encode_native
from streambayes.message import Message
from streambayes.models.base import Model, Truth
from streambayes.models.compiled.kernel import Floats
from streambayes.models.conjugate.normal import MeanAndSd, Normal, NormalInverseGamma
from streambayes.replay.spelling import Reporter, encode_payload, example_topic, fill_in

START = 1_767_225_600.0  # 2026-01-01
_TRIES, _TRIAL_DRAWS = 100, 20


@dataclass
class Device:
    """One key of one belief."""

    belief: str
    key: str
    topic: str
    source: Input
    fixed: dict[str, Any]
    """The fields that make its key and pass `where`."""
    features: list[str]
    truth: Truth
    values: Iterator[Any]
    reporter: Reporter
    gaps: Floats | None
    """The seconds before each observation, if the model has a say in them."""

    def add_to(self, document: Any, time: float, serial: int) -> tuple[Any, bool]:
        """The payload with the next observation, and whether all of that found room in it."""
        source, value = self.source, next(self.values)
        observed: list[tuple[str, Any]] = []
        if self.features:
            value, *features = value
            observed += zip(self.features, features, strict=True)
        value = self.reporter.report(value)
        paths = source.value_paths() or ["."]
        if len(paths) > 1:
            parts = value.values() if isinstance(value, dict) else value
            observed += zip(paths, parts, strict=True)
        else:
            observed.append((paths[0], value))
        marks = [(path, x) for path, x in ((source.time_path(), time), (source.id, serial)) if path]
        document, taken = fill_in(document, source, [*observed, *self.fixed.items(), *marks])
        return document, taken.isdisjoint(path for path, _ in observed)

    def channel(self) -> tuple[Any, ...]:
        """Devices with the same channel share their messages."""
        source = self.source
        is_bare = not source.value_paths()
        return self.topic, source.format, source.each, is_bare, repr(sorted(self.fixed.items()))


def make_devices(config: Config, keys: int, events: int, rng: np.random.Generator) -> list[Device]:
    return [d for name, b in config.beliefs.items() for d in _devices(name, b, keys, events, rng)]


def _devices(
    name: str, belief: BeliefSettings, keys: int, events: int, rng: np.random.Generator
) -> Iterator[Device]:
    source = next(iter(belief.all_inputs().values()))
    model, captures = _drawable(belief.model, source), source.pattern.captures
    kind = model.value_kind()
    if source.format != "json" and (kind.width > 1 or source.value_paths() != ["value"]):
        raise UsageError(f"{name}: in {source.format}, simulate writes only a single `value`")
    count = keys if captures or source.key_paths() else 1
    for number in range(count):
        topic, levels = example_topic(source, {each: f"{each}{number + 1}" for each in captures})
        fixed: dict[str, Any] = dict.fromkeys(source.key_paths(), f"key{number + 1}")
        for path, allowed in source.where.items():
            if allowed:
                fixed[path] = allowed[number % len(allowed) if path in fixed else 0]
        truth = _draw_truth(model, source, rng)
        draws = model.observe(truth, rng, -(-events // count))
        yield Device(
            name,
            "/".join([*levels.values(), *(str(fixed[path]) for path in source.key_paths())]),
            topic,
            source,
            fixed,
            model.feature_paths(),
            truth,
            (kind.show(draw.tolist()) for draw in draws),
            Reporter(source),
            model.gaps(truth, rng, len(draws)),
        )


def _drawable(model: Model, source: Input) -> Model:
    """With no prior to draw from, the valid range is the best hint of what readings look like."""
    valid = source.valid
    if not isinstance(model, Normal) or model.prior or valid is None or source.counter:
        return model.proper()
    given = valid.model_fields_set
    low = valid.min if "min" in given else valid.max - 100
    high = valid.max if "max" in given else low + 100
    middle, sd = (low + high) / 2, (high - low) / 20 or 1
    prior = (
        MeanAndSd(mean=middle, sd=sd)
        if model.noise_sd
        else NormalInverseGamma(mean=middle, kappa=1, alpha=3, beta=2 * sd**2)
    )
    return model.model_copy(update={"prior": prior})


def _draw_truth(model: Model, source: Input, rng: np.random.Generator) -> Truth:
    """Parameters from the prior, preferring those whose readings the input accepts."""
    valid = None if source.has_threshold() or source.counter else source.valid
    for _ in range(_TRIES):
        truth = model.draw(model.empty_state(), rng)
        if valid is None:
            break
        width = model.value_kind().width - len(model.feature_paths())
        readings = model.observe(truth, rng, _TRIAL_DRAWS)[:, :width]
        if ((valid.min <= readings) & (readings <= valid.max)).all():
            break
    return truth


def _timetable(
    groups: list[list[Device]], messages: int, interval: float
) -> Iterator[tuple[float, int]]:
    """Each message's time and group. All groups end together, so none ends in a false silence."""
    before_end = []
    for turn, group in enumerate(groups[:messages]):
        count = len(range(turn, messages, len(groups)))
        gaps = next((d.gaps[:count] for d in group if d.gaps is not None), np.full(count, interval))
        elapsed = np.cumsum(gaps)
        before_end.append(elapsed[-1] - elapsed)
    turns = np.repeat(np.arange(len(before_end)), list(map(len, before_end)))
    remaining = np.concatenate(before_end)
    times = START + (remaining.max() - remaining)
    return ((float(times[i]), int(turns[i])) for i in np.argsort(times, kind="stable"))


def simulate(devices: list[Device], messages: int, interval: float) -> Iterator[bytes]:
    """Lines of a native log. Topics take turns, and beliefs that share one share its payload."""
    by_channel: dict[tuple[Any, ...], list[Device]] = {}
    for device in devices:
        by_channel.setdefault(device.channel(), []).append(device)
    # Where two beliefs read one field, the first is its source; a threshold would say the least.
    groups = [sorted(g, key=lambda d: d.source.has_threshold()) for g in by_channel.values()]
    introduced: set[int] = set()
    for serial, (time, turn) in enumerate(_timetable(groups, messages, interval)):
        group = groups[turn]
        document, truths = None, {}
        for device in group:
            document, is_source = device.add_to(document, time, serial)
            if is_source:
                truths[device.belief] = {"key": device.key, **device.truth}
        payload = encode_payload(document, group[0].source.format)
        line = encode_native([Message(group[0].topic, payload, time)])
        if turn not in introduced:
            introduced.add(turn)
            line = msgspec.json.encode(msgspec.json.decode(line) | {"truth": truths}) + b"\n"
        yield line
