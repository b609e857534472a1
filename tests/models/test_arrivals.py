import numpy as np
import pytest
from scipy import integrate, special, stats

from streambayes import Belief
from tests.models.oracles import assert_distribution, assert_fields
from tests.support.engines import NOON, engine_for, feed, message

HOUR = 3600
MODEL = {"type": "poisson", "per": "1h", "prior": {"shape": 2, "rate": 0.5}}
HOURS = np.array([0, 0.2, 0.25, 1.5, 4])


def arrived(**options):
    belief = Belief(MODEL, **options)
    belief.update_many(np.ones(5), times=NOON + HOURS * HOUR)
    return belief


def test_the_posterior_and_evidence_of_a_poisson_process():
    record = arrived().record()
    assert_distribution(record, stats.gamma(7, scale=1 / 4.5))
    assert_distribution(record, stats.nbinom(7, 4.5 / 5.5), "pred_")
    evidence = special.gammaln(7) - 7 * np.log(4.5) - special.gammaln(2) + 2 * np.log(0.5)
    wait = stats.lomax(6, scale=2)
    assert_fields(
        record, log_evidence=evidence, surprise=-wait.logpdf(2.5), tail_p=2 * wait.sf(2.5)
    )


def test_silence_is_evidence_and_looking_leaves_no_mark():
    belief = arrived()
    before, later = belief.record(), belief.record(at=NOON + 10 * HOUR)
    assert_fields(later, shape=7, rate=10.5, n=5, silence_p=stats.lomax(7, scale=4.5).sf(6))
    assert (later["time"], later["as_of"]) == (before["time"], "2026-03-01T22:00:00.000000Z")
    assert belief.record() == before


@pytest.mark.parametrize("end", [6, 24 * 365])
def test_arrivals_and_silence_fade_alike(end):
    record = arrived(half_life="2h").record(at=NOON + end * HOUR)
    exposure = integrate.quad(lambda age: 2 ** (-age / 2), 0, min(end, 200))[0]
    assert_fields(record, shape=2 + (2 ** ((HOURS - end) / 2)).sum(), rate=0.5 + exposure)


def test_a_message_may_report_several_arrivals_or_none():
    belief = Belief(MODEL)
    belief.update_many([3, "OFF", "on"], times=NOON + HOURS[:3] * HOUR)
    assert_fields(belief.record(), shape=6, rate=0.75)


def test_hidden_states_relax_during_silence():
    states = {"on": {"bernoulli": {"p": 1}}, "off": {"bernoulli": {"p": 0}}}
    belief = Belief({"type": "hmm", "dwell": "1h", "states": states})
    belief.update(1, time=NOON)
    assert_fields(belief.record(at=NOON + HOUR), p_on=(1 + np.exp(-2)) / 2)


def test_a_level_grows_uncertain_during_silence():
    belief = Belief({"type": "kalman", "noise_var": 4, "level_var": 1, "step": "1h"})
    belief.update(20, time=NOON)
    assert_fields(belief.record(at=NOON + 5 * HOUR), mean=20, sd=3)


def test_a_counters_first_total_starts_the_clock():
    engine = engine_for(MODEL, counter=True)
    records, _ = feed(engine, *(message(100 + 10 * hour, at=hour * HOUR) for hour in range(4)))
    assert_fields(records[-1], shape=2 + 30, rate=0.5 + 3)


def test_any_payload_is_an_arrival_except_a_word_for_missing():
    records, _ = feed(engine_for(MODEL), "ding", "", b"\xff", "0", "unavailable")
    assert records[-1]["shape"] == 2 + 4
