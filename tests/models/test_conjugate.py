"""Each conjugate model against batch formulas, with and without forgetting."""

import numpy as np
import pytest
from scipy import stats

from streambayes import Belief
from tests.models import oracles
from tests.models.oracles import assert_distribution, assert_fields

forgetting = pytest.mark.parametrize("half_life", [None, 7])


def learn(model, values, oracle, prior, half_life, data=None):
    """The final record, and the oracle's parameters after and before the last value."""
    data = values if data is None else data
    belief = Belief(model, half_life=half_life and f"{half_life} events")
    belief.update_many(values)
    record, w = belief.record(), oracles.weights(len(data), half_life)
    assert_fields(record, n=len(data), surprise=oracles.surprise(oracle, prior, data, w))
    if half_life is None:
        assert_fields(record, log_evidence=oracles.log_evidence(oracle, prior, data))
    after, before = oracle(prior, data, w)[0], oracle(prior, data[:-1], w[:-1])[0]
    return record, *([np.array(part.tolist(), float) if hasattr(part, "rows") else float(part)
                      for part in parts] for parts in (after, before))  # fmt: skip


def average(values, half_life):
    return np.average(
        values, axis=0, weights=np.array(oracles.weights(len(values), half_life), float)
    )


def two_sided(frozen, x, step=0):
    return min(1, 2 * min(frozen.cdf(x), frozen.sf(x - step)))


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@forgetting
@pytest.mark.parametrize("trials", [None, 30, 10**9])
def test_bernoulli_and_binomial(rng, half_life, trials):
    hits = rng.binomial(trials or 1, 0.3, 50).tolist()
    model = {"type": "binomial" if trials else "bernoulli", "prior": {"alpha": 2.5, "beta": 4}}
    values = [[k, trials] for k in hits] if trials else hits
    data = [[k, (trials or 1) - k] for k in hits]
    record, (a, b), _ = learn(model, values, oracles.dirichlet, [2.5, 4], half_life, data)
    assert_distribution(record, stats.beta(a, b))
    mode, ml = (a - 1) / (a + b - 2), average(hits, half_life) / (trials or 1)
    assert_fields(record, alpha=a, beta=b, map=mode, ml=ml, pred_p=a / (a + b))
    assert_fields(record, pred_map_p=mode, pred_ml_p=ml)


@forgetting
@pytest.mark.parametrize("trials", [None, 12, 10**10])
def test_categorical_and_multinomial(rng, half_life, trials):
    prior = {"x": 1.5, "y": 2, "z": 3}
    data = rng.multinomial(trials or 1, [0.2, 0.3, 0.5], 50).tolist()
    values = [dict(zip(prior, row, strict=True)) if trials else "xyz"[row.index(1)] for row in data]
    model = {"type": "multinomial" if trials else "categorical", "prior": prior}
    record, alpha, _ = learn(model, values, oracles.dirichlet, prior.values(), half_life, data)
    for i, label in enumerate(prior):
        assert_distribution(record, stats.beta(alpha[i], sum(alpha) - alpha[i]), suffix=f"_{label}")
        expected = {
            "alpha": alpha[i],
            "pred_p": alpha[i] / sum(alpha),
            "map": (alpha[i] - 1) / (sum(alpha) - 3),
            "pred_ml_p": average(data, half_life)[i] / (trials or 1),
        }
        assert_fields(record, **{f"{field}_{label}": value for field, value in expected.items()})


@forgetting
@pytest.mark.parametrize("mean", [0.4, 25, 1e10])
def test_poisson(rng, half_life, mean):
    values = rng.poisson(mean, 50).tolist()
    model = {"type": "poisson", "prior": {"shape": 2, "rate": 1 / mean}}
    record, (a, b), (a0, b0) = learn(model, values, oracles.gamma_poisson, (2, 1 / mean), half_life)
    assert_distribution(record, stats.gamma(a, scale=1 / b))
    assert_distribution(record, stats.nbinom(a, b / (b + 1)), "pred_")
    assert_fields(record, shape=a, rate=b, map=(a - 1) / b, ml=average(values, half_life))
    assert_fields(record, pred_map_sd=((a - 1) / b) ** 0.5)
    if mean < 1e9:  # beyond, SciPy's own parameter b / (b + 1) rounds too much
        assert_fields(record, tail_p=two_sided(stats.nbinom(a0, b0 / (b0 + 1)), values[-1], 1))


@forgetting
def test_exponential(rng, half_life):
    values = rng.exponential(40, 50).tolist()
    model = {"type": "exponential", "prior": {"shape": 2, "rate": 30}}
    record, (a, b), (a0, b0) = learn(model, values, oracles.gamma_exponential, (2, 30), half_life)
    assert_distribution(record, stats.gamma(a, scale=1 / b))
    assert_distribution(record, stats.lomax(a, scale=b), "pred_")
    assert_fields(record, map=(a - 1) / b, pred_ml_mean=average(values, half_life))
    assert_fields(record, tail_p=two_sided(stats.lomax(a0, scale=b0), values[-1]))


def student(mean, kappa, alpha, beta, noise=0):
    return stats.t(2 * alpha, mean, np.sqrt(beta / alpha * (noise + 1 / kappa)))


@forgetting
@pytest.mark.parametrize("level", [20, 1e9])
def test_normal_with_unknown_noise(rng, half_life, level):
    values = rng.normal(level, 2, 50).tolist()
    prior = {"mean": level - 3, "kappa": 0.5, "alpha": 2, "beta": 3}
    model, oracle = {"type": "normal", "prior": prior}, oracles.normal_inverse_gamma
    record, after, before = learn(model, values, oracle, prior.values(), half_life)
    assert_distribution(record, student(*after))
    assert_distribution(record, student(*after, noise=1), "pred_")
    assert_fields(record, **dict(zip(prior, after, strict=True)), ml=average(values, half_life))
    assert_fields(record, pred_map_sd=np.sqrt(after[3] / (after[2] + 1.5)))
    if level < 1e9:
        assert_fields(record, tail_p=two_sided(student(*before, noise=1), values[-1]))


@forgetting
def test_normal_with_known_noise(rng, half_life):
    values = rng.normal(20, 2, 50).tolist()
    model = {"type": "normal", "noise_sd": 2, "prior": {"mean": 10, "sd": 4}}
    record, (mean, sd), before = learn(model, values, oracles.normal_known, (10, 4, 2), half_life)
    assert_distribution(record, stats.norm(mean, sd))
    assert_distribution(record, stats.norm(mean, np.hypot(sd, 2)), "pred_")
    predicted = stats.norm(before[0], np.hypot(before[1], 2))
    assert_fields(record, tail_p=two_sided(predicted, values[-1]), pred_ml_sd=2)


@pytest.mark.parametrize("unit", [1, 1e-12, 1e12])
def test_the_reference_prior_gives_the_classical_interval_in_any_units(rng, unit):
    values = rng.normal(5, 2, 12) * unit
    records = Belief("normal").trace(values)
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert_fields(records[-1], mean=values.mean(), lo=low, hi=high, pred_ml_sd=values.std())
    assert [record["lo"] is None for record in records[:3]] == [True, False, False]
    assert [record["surprise"] is None for record in records[:3]] == [True, True, False]


def test_equal_readings_leave_the_reference_interval_undefined():
    record = Belief("normal").trace([21.3] * 5)[-1]
    assert (record["mean"], record["lo"], record["pred_sd"]) == (21.3, None, None)


@forgetting
@pytest.mark.parametrize("level", [0, 1e9])
def test_mvnormal(rng, half_life, level):
    scale = [[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]]
    values = (level + rng.multivariate_normal([1, 2, 3], scale, 30)).tolist()
    prior = {"mean": [level] * 3, "kappa": 0.5, "dof": 6, "scale": scale}
    model, oracle = {"type": "mvnormal", "prior": prior}, oracles.normal_inverse_wishart
    record, after, before = learn(model, values, oracle, list(prior.values()), half_life)
    mean, kappa, dof, scale = after
    for i in range(3):
        marginal = (mean[i, 0], kappa, (dof - 2) / 2, scale[i, i] / 2)
        assert_distribution(record, student(*marginal), suffix=f"_{i}")
        assert_distribution(record, student(*marginal, noise=1), "pred_", f"_{i}")
    assert_fields(record, kappa=kappa, dof=dof, scale_0_2=scale[0, 2])
    assert_fields(record, cov_0_1=stats.invwishart(dof, scale).mean()[0, 1])
    if level == 0:
        mean, kappa, dof, scale = before
        miss = values[-1] - mean[:, 0]
        distance = miss @ np.linalg.solve(scale * (1 + 1 / kappa) / (dof - 2), miss)
        assert_fields(record, tail_p=stats.f.sf(distance / 3, 3, dof - 2))


def test_a_long_run_of_one_outcome_keeps_the_surprise_exact():
    belief = Belief({"type": "bernoulli", "prior": {"alpha": 1e12, "beta": 1}})
    belief.update(1)
    assert_fields(belief.record(), surprise=1e-12)


def test_a_far_tail_is_not_rounded_to_zero():
    belief = Belief("bernoulli", queries={"high": {"above": 0.4}})
    belief.update_many(np.zeros(199))
    assert_fields(belief.record(), q_high=0.6**200)
