"""Logs drawn from a config's own models, with the parameters that produced them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from streambayes.config import Config
from streambayes.engine.settings import BeliefSettings
from streambayes.errors import UsageError
from streambayes.inputs.paths import JsonPath
from streambayes.inputs.settings import Input
from streambayes.models.base import Truth

START = 1_767_225_600.0  # 2026-01-01


@dataclass
class Device:
    """One key of one belief."""

    belief: str
    key: str
    topic: str
    source: Input
    parts: list[str]
    features: list[str]
    truth: Truth
    values: Iterator[Any]
    total: Any = 0

    def payload(self, document: Any, time: float, serial: int) -> Any:
        """Add the next observation to a payload, the way that the input will read it back."""
        source, value = self.source, next(self.values)
        fields: list[tuple[str, Any]] = list(zip(source.key_paths(), self.parts, strict=True))
        if self.features:
            value, *features = value
            fields += zip(self.features, features, strict=True)
        value = self._as_reported(value)
        paths = source.value_paths() or ["."]
        if len(paths) > 1:
            fields += zip(paths, value.values() if isinstance(value, dict) else value, strict=True)
        else:
            fields.append((paths[0], value))
        fields += [(path, values[0]) for path, values in source.where.items() if values]
        fields += [(path, x) for path, x in ((source.time, time), (source.id, serial)) if path]
        item_path = JsonPath(f"{source.each}[0]" if source.each else ".")
        for text, field in fields:
            path = JsonPath(text)
            if path.from_root:
                document = path.put(document, field)
            else:
                document = item_path.put(document, path.put(item_path.get(document), field))
        return document

    def _as_reported(self, value: Any) -> Any:
        source = self.source
        if source.contains is not None:
            return [source.contains] if value else []
        if not source.is_numeric():
            return next((word for word, meant in source.map.items() if meant == value), value)
        numbers = np.array(list(value.values()) if isinstance(value, dict) else value, float)
        if source.has_threshold():
            bounds = [bound for bound in (source.above, source.below) if bound is not None]
            inside = np.mean(bounds) + (source.below is None) - (source.above is None)
            numbers = np.where(numbers, inside, bounds[0])
        if source.counter:
            self.total = numbers = self.total + np.abs(numbers)
        return ((numbers - source.offset) / source.scale).tolist()


def make_devices(config: Config, keys: int, events: int, rng: np.random.Generator) -> list[Device]:
    return [d for name, b in config.beliefs.items() for d in _devices(name, b, keys, events, rng)]


def _devices(
    name: str, belief: BeliefSettings, keys: int, events: int, rng: np.random.Generator
) -> Iterator[Device]:
    source = next(iter(belief.all_inputs().values()))
    if source.format != "json":
        raise UsageError(
            f"{name}: simulate writes only JSON and bare payloads, not {source.format}"
        )
    model, captures = belief.model.proper(), source.pattern.captures
    kind = model.value_kind()
    count = keys if captures or source.key_paths() else 1
    for number in range(1, count + 1):
        levels = {capture: f"{capture}{number}" for capture in captures}
        parts = [f"key{number}"] * len(source.key_paths())
        truth = model.draw(model.empty_state(), rng)
        draws = model.observe(truth, rng, -(-events // count))
        yield Device(
            name,
            "/".join([*levels.values(), *parts]),
            source.pattern.example(levels),
            source,
            parts,
            model.feature_paths(),
            truth,
            (kind.show(draw.tolist()) for draw in draws),
        )


def simulate(devices: list[Device], messages: int, interval: float) -> Iterator[bytes]:
    """Lines of a native log. Topics take turns, and beliefs that share one share its payload."""
    by_topic: dict[tuple[str, ...], list[Device]] = {}
    for device in devices:
        by_topic.setdefault((device.topic, *device.parts), []).append(device)
    groups = list(by_topic.values())
    for serial in range(messages):
        group, time = groups[serial % len(groups)], START + interval * (serial // len(groups))
        document, read = None, set()
        truths = {}
        for device in group:
            # Where two beliefs read the same field, only the first can be its source.
            paths = set(device.source.value_paths())
            if document is None or (paths and read and paths.isdisjoint(read)):
                document = device.payload(document, time, serial)
                read |= paths
                truths[device.belief] = {"key": device.key, **device.truth}
        payload = document if isinstance(document, str) else msgspec.json.encode(document).decode()
        line = {"tst": time, "topic": group[0].topic, "payload": payload}
        yield (
            msgspec.json.encode(line | ({"truth": truths} if serial < len(groups) else {})) + b"\n"
        )
