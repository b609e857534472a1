"""On data drawn from the prior, 95% intervals hold the truth 95% of the time."""

import numpy as np
import pytest

from streambayes import Belief
from tests.support.places import example_models

KEYS, EVENTS = 3000, 8
MARGIN = 4 * np.sqrt(0.95 * 0.05 / KEYS)
EXAMPLES = example_models()
NIG = {"type": "normal", "prior": {"mean": 3, "kappa": 0.3, "alpha": 2, "beta": 5}}


def simulate(model):
    belief, rng = Belief(model), np.random.default_rng(7)
    model, truths = belief.model, []
    for key in range(KEYS):
        truths.append(model.draw(model.empty_state(), rng))
        draws = model.observe(truths[-1], rng, EVENTS).tolist()
        belief.update_many([model.value_kind().show(draw) for draw in draws], key)
    return truths, belief.records()


@pytest.mark.parametrize(
    ("model", "suffix"),
    [
        (EXAMPLES["defects-defects"], ""),
        (EXAMPLES["defects-batch_defects"], ""),
        (EXAMPLES["traffic-status"], "_ok"),
        (EXAMPLES["traffic-browsers"], "_chrome"),
        (EXAMPLES["traffic-errors"], ""),
        (EXAMPLES["traffic-response_time"], ""),
        (EXAMPLES["temperature-fridge"], ""),
        (EXAMPLES["temperature-climate"], "_0"),
        (NIG, ""),
    ],
    ids=lambda value: value["type"] if isinstance(value, dict) else "",
)
def test_intervals_cover_the_truth(model, suffix):
    covered = [
        record[f"lo{suffix}"] <= np.ravel(truth["parameter"])[0] <= record[f"hi{suffix}"]
        for truth, record in zip(*simulate(model), strict=True)
    ]
    assert np.mean(covered) == pytest.approx(0.95, abs=MARGIN)


@pytest.mark.parametrize("name", ["candy-bag", "model-comparison-filler"])
def test_credible_sets_hold_the_truth_as_often_as_they_claim(name):
    truths, records = simulate(EXAMPLES[name])
    sets = [record["credible_set"].split(",") for record in records]
    claimed = np.mean([sum(r[f"p_{h}"] for h in s) for r, s in zip(records, sets, strict=True)])
    covered = np.mean([t["parameter"] in s for t, s in zip(truths, sets, strict=True)])
    assert claimed >= 0.95
    assert covered == pytest.approx(claimed, abs=MARGIN)
