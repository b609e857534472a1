"""Warnings about settings that are legal but cannot do what they seem to."""

from collections.abc import Iterator

import numpy as np

from streambayes.config.loader import Place
from streambayes.config.network import Address
from streambayes.config.schema import Config
from streambayes.engine.settings import BeliefSettings
from streambayes.errors import Rejected
from streambayes.inputs.settings import Input
from streambayes.values import TRUTH, Number, ValueKind

Advice = tuple[Place, str]


def advise(config: Config) -> Iterator[Advice]:
    broker = config.broker
    if broker.url is None and not broker.listen.is_loopback():
        yield (
            ("broker", "listen"),
            "the embedded broker has no login: anyone who reaches it can publish",
        )
    if broker.url is not None and (broker.password or broker.password_file):
        endpoint = broker.model_copy(update={"password_file": None}).endpoint()
        if endpoint.tls is None and not Address(endpoint.host, endpoint.port).is_loopback():
            yield ("broker", "url"), "the password travels unencrypted; use mqtts:// or wss://"
    if config.output.every == "event" and config.output.qos == 0:
        yield ("output", "qos"), "at QoS 0 a record can be lost, even with `every: event`"
    for name, belief in config.beliefs.items():
        for place, warning in _about_belief(belief):
            yield ("beliefs", name, *place), warning


def _about_belief(belief: BeliefSettings) -> Iterator[Advice]:
    for warning in belief.model.advice(forgets=belief.half_life is not None):
        yield ("model",), warning
    if belief.half_life and belief.half_life.events and belief.half_life.events < 2:
        yield ("half_life",), "the belief will never rest on more than about three events"
    model = belief.model.proper()
    for name, query in belief.queries.items():
        with np.errstate(all="ignore"):
            answer = query.answer(model, model.empty_state()[None])[0]
        bounds = (query.above, query.below, query.pred_above, query.pred_below)
        limited = model.value_kind() != Number() and any(
            b is not None and not 0 < b < 1 for b in bounds
        )
        if query.expect is None and limited and answer in (0, 1):
            yield (
                ("queries", name),
                f"the bound is outside what is possible, so this is always {answer:g}",
            )
    for name, source in belief.all_inputs().items():
        place = ("inputs", name) if name else ("input",)
        unread = belief.model.counts_messages and not (
            source.value_paths() or source.is_converted()
        )
        if unread and source.changes_only:
            yield (*place, "changes_only"), "no value is read, so only the first message will count"
        for field, warning in _about_input(source, belief.model.value_kind()):
            yield (*place, field), warning


def _about_input(source: Input, kind: ValueKind) -> Iterator[tuple[str, str]]:
    pooled = source.pattern.pools and not source.key_paths()
    if source.pattern.pools and not source.key and source.format != "sparkplug":
        yield (
            "topic",
            "+ and # pool the topics that they match; {name} would keep them apart",
        )
    if pooled and source.counter:
        yield "counter", "totals from different topics will be subtracted from each other"
    if source.topic != source.topic.strip():
        yield "topic", "the topic starts or ends with a space"
    if source.changes_only and source.repeat_window:
        yield "repeat_window", "it has no effect, since changes_only drops every repeat"
    if "id_window" in source.model_fields_set and source.id is None:
        yield "id_window", "it has no effect without `id`"
    if source.id is not None and source.id in source.value_paths():
        yield "id", "the value is its own id, so each value counts only once"
    if source.has_threshold() and isinstance(kind, Number) and kind != TRUTH:
        field = "above" if source.above is not None else "below"
        yield field, "it turns each reading into 0 or 1, and this model expects a measurement"
    if not source.is_numeric() and kind.width == 1:
        for word, value in source.map.items():
            try:
                kind.parse(value)
            except Rejected as error:
                yield "map", f"{word!r} will always be rejected: {error}"
