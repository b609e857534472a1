import itertools
import math
import re

import mpmath as mp
import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM
from pydantic import ValidationError
from scipy import linalg, stats

from streambayes import Belief, Rejected
from streambayes.testing import check_model
from tests.models.oracles import assert_fields
from tests.support.places import example_models

UMBRELLA = example_models()["machine-state-weather"]
START, YEAR = 1.7e9, 365 * 86_400.0
PRIOR, MEANS, SDS = [0.5, 0.3, 0.2], np.array([0.0, 2, 5]), np.array([1.0, 0.5, 2])
MOVES = np.array([[0.8, 0.2, 0], [0.1, 0.6, 0.3], [0.25, 0.25, 0.5]])
DATA = [0.3, 2.2, 1.7, 6.0, -0.4, 2.5]


def chain(moves, offset=0.0, **settings):
    states = {
        name: {"prior": prior, "normal": {"mean": mean + offset, "sd": sd}, **move}
        for name, prior, mean, sd, move in zip("abc", PRIOR, MEANS, SDS, moves, strict=True)
    }
    return {"type": "hmm", "states": states, **settings}


def by_event(**settings):
    return chain([{"next": dict(zip("abc", row, strict=True))} for row in MOVES], **settings)


def in_time(**settings):
    moves = [{"dwell": "10s", "next": {"b": 1}}, {}, {"dwell": "1m", "next": {"a": 0.9, "b": 0.1}}]
    return chain(moves, dwell="20s", **settings)


RATES = np.array([[-1, 1, 0], [0.5, -1, 0.5], [0.9, 0.1, -1]]) / [[10], [20], [60]]


def enumerated(transitions, data):
    """The joint probability of the data and each last state, summed over every path."""
    densities, joint = stats.norm.pdf(np.array(data)[:, None], MEANS, SDS), np.zeros(3)
    for path in itertools.product(range(3), repeat=len(data)):
        steps = zip(transitions, path, path[1:], strict=False)
        moving = math.prod(moves[i, j] for moves, i, j in steps)
        joint[path[-1]] += PRIOR[path[0]] * moving * densities[range(len(data)), path].prod()
    return joint


def assert_enumerated(records, transitions, onward):
    for count, record in enumerate(records, 1):
        joint = enumerated(transitions, DATA[:count])
        now = joint / joint.sum()
        assert_fields(record, p_a=now[0], p_b=now[1], p_c=now[2], log_evidence=np.log(joint.sum()))
        assert record["map"] == "abc"[now.argmax()]
        assert_fields(
            record, pred_mean=now @ onward @ MEANS, pred_map_mean=onward[now.argmax()] @ MEANS
        )
        assert now @ onward @ stats.norm.cdf(record["pred_hi"], MEANS, SDS) == pytest.approx(0.975)


def test_the_published_umbrella_numbers():
    belief = Belief(UMBRELLA)
    assert belief.record()["pred_p"] == pytest.approx(0.55)
    first, second = belief.trace([True, True])
    assert (round(first["p_rain"], 4), round(second["p_rain"], 4)) == (0.8182, 0.8834)
    assert_fields(second, surprise=-math.log(first["pred_p"]))


def test_steps_by_event_equal_enumeration():
    records = Belief(by_event()).trace(DATA)
    assert_enumerated(records, [MOVES] * 5, MOVES)
    before = [records[-2][f"p_{name}"] for name in "abc"] @ MOVES
    assert_fields(records[-1], tail_p=2 * before @ stats.norm.sf(DATA[-1], MEANS, SDS))


@pytest.mark.parametrize("step", [0, 15])
def test_continuous_time_equals_enumeration(step):
    times = START + np.cumsum([0, 0.001, 7.3, 0, 95.25, 4000])
    transitions = [linalg.expm(RATES * gap) for gap in np.diff(times)]
    records = Belief(in_time(step=f"{step}s" if step else None)).trace(DATA, times=times)
    assert_enumerated(records, transitions, linalg.expm(RATES * step))


def test_a_half_life_restarts_the_chain_from_its_prior():
    keep = 2 ** (-1 / 3)
    restarts = keep * np.eye(3) + (1 - keep) * np.array(PRIOR)
    records = Belief(by_event(), half_life="3 events").trace(DATA)
    assert_enumerated(records, [restarts @ MOVES] * 5, MOVES)


def test_a_long_run_equals_hmmlearn():
    peer = GaussianHMM(3)
    peer.startprob_, peer.transmat_, peer.n_features = np.array(PRIOR), MOVES, 1
    peer.means_, peer.covars_ = MEANS[:, None], SDS[:, None] ** 2
    data = np.round(peer.sample(3000, random_state=0)[0] * 1024) / 1024
    evidence, smoothed = peer.score_samples(data)
    for offset in (0, 1e9):
        belief = Belief(by_event(offset=offset))
        belief.update_many(data[:, 0] + offset)
        a, b, c = smoothed[-1]
        assert_fields(belief.record(), p_a=a, p_b=b, p_c=c, log_evidence=evidence)


@pytest.mark.parametrize("timed", [False, True])
def test_a_state_that_a_stuck_sensor_made_unthinkable_comes_back(timed):
    leaving = {"dwell": "100s"} if timed else {"next": {"sound": 0.99, "broken": 0.01}}
    states = {
        "sound": {"bernoulli": {"p": 0.1}, **leaving},
        "broken": {"bernoulli": {"p": 0.9}, "next": {"broken": 1}},
    }
    data = [1] * 2000 + [0] * 2020
    belief = Belief({"type": "hmm", "states": states})
    belief.update_many(data, times=START + np.arange(len(data)))
    stay, sound, broken = mp.exp(-0.01) if timed else mp.mpf(0.99), mp.mpf(0.5), mp.mpf(0.5)
    for index, value in enumerate(data):
        if index:
            sound, broken = sound * stay, broken + sound * (1 - stay)
        sound, broken = sound * (0.1 if value else 0.9), broken * (0.9 if value else 0.1)
    assert sound > broken
    assert_fields(
        belief.record(), p_sound=sound / (sound + broken), log_evidence=mp.log(sound + broken)
    )


def test_a_year_of_silence_leaves_the_steady_state():
    belief = Belief(in_time())
    belief.update_many([0.0, 1.0], times=[START, START + YEAR])
    steady = linalg.null_space(RATES.T)[:, 0]
    assert_fields(
        belief.record(), surprise=-np.log(steady @ stats.norm.pdf(1, MEANS, SDS) / steady.sum())
    )


def test_a_value_that_no_reachable_state_allows_is_refused():
    states = {
        "off": {"prior": 1, "bernoulli": {"p": 0}, "next": {"on": 1}},
        "on": {"prior": 0, "bernoulli": {"p": 1}, "next": {"on": 1}},
    }
    belief = Belief({"type": "hmm", "states": states})
    with pytest.raises(Rejected, match="probability 0"):
        belief.update(1)
    assert [record["p_on"] for record in belief.trace([0, 1])] == [0, 1]


def test_a_learning_state_predicts_from_every_earlier_observation():
    states = {
        "fair": {"bernoulli": {"p": 0.5}, "next": {"fair": 0.9, "bent": 0.1}},
        "bent": {"model": {"type": "bernoulli"}, "next": {"fair": 0.2, "bent": 0.8}},
    }
    belief, data = Belief({"type": "hmm", "states": states}), [1, 1, 0, 1, 1, 1]
    ahead = np.array([0.5, 0.5])
    for index, record in enumerate(belief.trace(data)):
        joint = ahead * [0.5, (data[:index].count(data[index]) + 1) / (index + 2)]
        assert_fields(record, p_bent=joint[1] / joint.sum(), surprise=-np.log(joint.sum()))
        ahead = joint / joint.sum() @ [[0.9, 0.1], [0.2, 0.8]]
    assert "learns from every observation" in belief.model.advice(False)[0]
    check_model(belief.model, events=20)


def test_draws_of_the_next_value_follow_the_predictive():
    belief = Belief(UMBRELLA)
    belief.update_many([1, 1])
    share = np.mean(belief.sample_next(2000, seed=0))
    assert share == pytest.approx(belief.record()["pred_p"], abs=0.035)


@pytest.mark.parametrize(
    ("moves", "settings", "message"),
    [
        ([{"next": {"a": 1}}, {}, {}], {}, "needs `next`"),
        ([{"next": {"z": 1}}] * 3, {}, "unknown state"),
        ([{"next": {"a": 0.5}}] * 3, {}, "add up to 0.5"),
        ([{"dwell": "1m"}, {}, {}], {}, "needs a `dwell`"),
        ([{"next": {"a": 0.5, "b": 0.5}}, {}, {}], {"dwell": "1m"}, "leave 'a' out"),
        ([{"next": {"a": 1}}] * 3, {"step": "1m"}, "goes with `dwell`"),
        ([{"prior": 0}] * 3, {"dwell": "1m"}, "above 0"),
        ([{"prior": None}, {}, {}], {"dwell": "1m"}, "needs a prior"),
    ],
)
def test_mistakes_are_named(moves, settings, message):
    with pytest.raises(ValidationError, match=re.escape(message)):
        Belief(chain(moves, **settings))
