"""One entry of a config's `beliefs`."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from streambayes.engine.comparison import MAX_COMPARED, Compare
from streambayes.engine.fleet import FleetSettings
from streambayes.inputs.settings import Input
from streambayes.models.base import Unanswerable
from streambayes.settings import Duration, Label, problem_at
from streambayes.values import TRUTH, LabelCounts, Labels, ValueKind


class BeliefSettings(FleetSettings):
    input: Input | None = None
    inputs: dict[Label, Input] = Field(default_factory=dict)
    max_keys: Annotated[int, Field(ge=1)] = 1_000_000
    expire_idle: Duration | None = None
    tick: Duration | None = None
    compare: Compare | None = None

    @model_validator(mode="after")
    def _extras_suit_model(self) -> Self:
        if self.tick and self.model.tick_seconds() is None:
            reason = "silence does not change this belief; it does with `per`, `dwell` or `step`"
            raise problem_at(reason, "tick")
        if self.compare is not None:
            try:
                self.compare.check(self.model)
            except Unanswerable as error:
                raise problem_at(str(error), "compare") from None
            if "max_keys" in self.model_fields_set and self.max_keys > MAX_COMPARED:
                raise problem_at(f"`compare` takes at most {MAX_COMPARED} keys", "max_keys")
        return self

    def key_limit(self) -> int:
        return min(self.max_keys, MAX_COMPARED) if self.compare else self.max_keys

    def tick_seconds(self) -> float | None:
        return self.tick or self.model.tick_seconds()

    def last_tick(self, now: float) -> float:
        """Ticks fall on multiples of their period, so that replay finds the same ones."""
        period = self.tick_seconds()
        return now // period * period if period else math.nan

    @model_validator(mode="after")
    def _inputs_suit_model(self) -> Self:
        if (self.input is None) == (not self.inputs):
            raise ValueError("give one `input: {topic: ...}`, or named `inputs`")
        kind, features = self.model.value_kind(), len(self.model.feature_paths())
        for name, settings in self.all_inputs().items():
            if fault := _mismatch(settings, kind, features):
                field, reason = fault
                place = ("inputs", name) if name else ("input",)
                raise problem_at(f"{reason} ({self.model.type})", *place, field)
        return self

    def all_inputs(self) -> dict[str, Input]:
        return self.inputs if self.input is None else {"": self.input}


def _mismatch(settings: Input, kind: ValueKind, features: int) -> tuple[str, str] | None:
    paths, width = len(settings.value_paths()), kind.width - features
    if paths > 1 and paths != width:
        return "value", f"{paths} paths are given, and the model takes {width}"
    if features and not paths:
        return "value", "give the path of the value that the features explain"
    if settings.counter and not settings.has_threshold():
        by_label = isinstance(kind, Labels) or (isinstance(kind, LabelCounts) and paths < 2)
        if kind == TRUTH or by_label:
            return "counter", "an increase is a number, which the model does not take"
    return None
