"""A draft as commented YAML, in which whatever came from the traffic stays text."""

import re
from collections.abc import Iterator
from typing import Any

from streambayes.draft.beliefs import Drafted, draft_beliefs
from streambayes.draft.families import grouped
from streambayes.draft.reports import Survey, survey
from streambayes.draft.sample import Sample
from streambayes.errors import StreambayesError
from streambayes.mqtt.endpoint import Endpoint

_PLAIN = re.compile(r"(?!(?:true|false|null)$)[a-z_][\w.]*|\d+s", re.ASCII | re.IGNORECASE)


def draft_config(sample: Sample, broker: Endpoint | None = None) -> str:
    found = survey(sample.messages())
    beliefs, spare = draft_beliefs(found)
    if not beliefs:
        reasons = ", ".join(found.skipped_counts()) or "ids, times, constants or free text"
        raise StreambayesError(
            f"nothing to draft: the {sample.seen:,} messages hold no readings, only {reasons}"
        )
    lines = [
        f"# Drafted by `streambayes init` from {sample.seen:,} messages. Keep what you need.",
        "# `streambayes check CONFIG --log LOG` shows what each belief reads.",
        "# A belief never forgets, unless you give it a `half_life` such as 8h.",
        *_broker(broker),
    ]
    if any(belief.input.get("time", ("", ""))[1] for belief in beliefs):
        lines.append("# timezone: Europe/Berlin  # for times with no zone; default: the machine's")
    lines.append("beliefs:")
    for belief in beliefs:
        lines += _belief(belief)
    return "\n".join([*lines, *_left_out(found, spare)]) + "\n"


def _broker(broker: Endpoint | None) -> Iterator[str]:
    if broker is None:
        yield '# broker: {url: "mqtt://localhost:1883"}  # left out: an embedded broker'
        return
    path = (broker.websocket_path or "").partition("?")[0]  # a query may hold a token
    yield "broker:"
    yield f"  url: {_yaml(str(broker) + path)}"
    if broker.username:
        yield f"  username: {_yaml(broker.username)}"
    if broker.password:
        yield '  password: "${MQTT_PASSWORD:-}"  # set this variable'


def _belief(belief: Drafted) -> Iterator[str]:
    yield f"  {_yaml(belief.name, is_key=True)}:  # {belief.about}"
    yield "    input:"
    for setting, (value, reason) in belief.input.items():
        yield f"      {setting}: {_yaml(value)}" + (f"  # {reason}" if reason else "")
    yield f"    model: {_yaml(belief.model)}"


def _left_out(found: Survey, spare: list[Drafted]) -> Iterator[str]:
    for reason, topics in grouped(found.skipped, found.skipped.__getitem__).items():
        more = f" and {len(topics) - 1:,} more" if len(topics) > 1 else ""
        yield f"# Left out as {reason}: {_quoted(topics[0][:60])}{more}"
    if spare:
        names = ", ".join(list(dict.fromkeys(belief.name for belief in spare))[:8])
        yield f"# No room for {len(spare):,} more ({names}): draft from fewer topics to see them."


def _yaml(value: Any, is_key: bool = False) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, dict):
        pairs = (f"{_yaml(key, is_key=True)}: {_yaml(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if _PLAIN.fullmatch(value) and not value.startswith("_"):
        return str(value)
    return _quoted(value if is_key else value.replace("${", "$${"))  # keys are never expanded


def _quoted(text: str) -> str:
    escaped = (
        f"\\{char}" if char in '"\\' else char if char.isprintable() else f"\\U{ord(char):08x}"
        for char in text
    )
    return f'"{"".join(escaped)}"'
