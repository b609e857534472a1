"""One entry of a config's `beliefs`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from streambayes.engine.fleet import FleetSettings
from streambayes.inputs.settings import Input
from streambayes.settings import Duration, Label, problem_at
from streambayes.values import TRUTH, LabelCounts, Labels, ValueKind


class BeliefSettings(FleetSettings):
    input: Input | None = None
    inputs: dict[Label, Input] = Field(default_factory=dict)
    max_keys: Annotated[int, Field(ge=1)] = 1_000_000
    expire_idle: Duration | None = None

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
