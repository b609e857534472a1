import re

import mpmath as mp
import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats
from statsmodels.api import OLS

from streambayes import Belief, Rejected
from streambayes.testing import check_model
from tests.models import oracles
from tests.models.oracles import assert_distribution, assert_fields

START, YEAR = 1.7e9, 365 * 86_400.0
RNG = np.random.default_rng(0)
X = np.round(RNG.normal(size=(40, 2)) * 1024) / 1024
Y = np.round((X @ [2, -1] + 3 + RNG.normal(size=40)) * 1024) / 1024
PRIOR = {"mean": [1, 0, 2], "kappa": [0.5, 2, 0.1], "alpha": 2, "beta": 3}


def regression(half_life=None, features=("a", "b"), **settings):
    return Belief({"type": "regression", "features": features, **settings}, half_life=half_life)


def rows(y, *features):
    return np.column_stack([y, *features])


def batch(prior, design, y, w):
    """The Normal-inverse-gamma posterior from the raw normal equations, and its log normaliser."""
    with mp.workdps(100):
        precision, mean = mp.diag(prior["kappa"]), mp.matrix(prior["mean"])
        moment, squares = precision * mean, 2 * prior["beta"] + (mean.T * precision * mean)[0]
        for weight, x, value in zip(w, map(mp.matrix, design.tolist()), y.tolist(), strict=True):
            precision += weight * x * x.T
            moment += weight * value * x
            squares += weight * mp.mpf(value) ** 2
        cov = precision**-1
        mean = cov * moment
        dof, squares = 2 * prior["alpha"] + mp.fsum(w), squares - (mean.T * moment)[0]
        log_z = mp.loggamma(dof / 2) - (dof * mp.log(squares) + mp.log(mp.det(precision))) / 2
        return (mean, cov, dof, squares), log_z - mp.fsum(w) * mp.log(mp.pi) / 2


def student(posterior, point, noise_share):
    (mean, cov, dof, squares), point = posterior, mp.matrix(point)
    scale = mp.sqrt(squares / dof * (noise_share + (point.T * cov * point)[0]))
    return stats.t(float(dof), float((point.T * mean)[0]), float(scale))


FEATURES = {
    "plain": X,
    "near 1e9": X + np.array([1e9, -3e9]),
    "constant": rows(X[:, 0], np.full(40, 1e9)),
    "collinear": rows(X[:, 0], 2 * X[:, 0] + 1),
}


@pytest.mark.parametrize("half_life", [None, 6])
@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("name", FEATURES)
def test_a_prior_and_forgetting_equal_the_batch_formulas(name, offset, half_life):
    x, y, w = FEATURES[name], Y + offset, oracles.weights(40, half_life)
    design, point = rows(x, np.ones(40)), (x[0] + 0.5).tolist()
    belief = regression(half_life and f"{half_life} events", prior=PRIOR, predict={"there": point})
    record = belief.trace(rows(y, x))[-1]
    posterior, log_z = batch(PRIOR, design, y, w)
    for ending, direction in zip(("_0", "_1", "_intercept"), np.eye(3).tolist(), strict=True):
        assert_distribution(record, student(posterior, direction, 0), "", ending)
    assert_distribution(record, student(posterior, [*point, 1], 1), "pred_", "_there")
    assert_distribution(record, student(posterior, design[-1].tolist(), 1), "pred_")
    assert_fields(record, alpha=posterior[2] / 2, beta=posterior[3] / 2)
    assert_fields(record, surprise=batch(PRIOR, design[:-1], y[:-1], w[:-1])[1] - log_z)


@pytest.mark.parametrize("intercept", [True, False])
def test_no_prior_equals_classical_least_squares(intercept):
    design = rows(X, np.ones((40, int(intercept))))
    belief, fit = regression(intercept=intercept), OLS(Y, design).fit()
    records = belief.trace(rows(Y, X))
    assert [r["lo_0"] is None for r in records].index(False) == design.shape[1]
    for ending, (lo, hi) in zip(("0", "1", "intercept"), fit.conf_int(), strict=False):
        assert_fields(records[-1], **{f"lo_{ending}": lo, f"hi_{ending}": hi})
    assert_fields(records[-1], noise_sd=fit.scale**0.5)
    assert_fields(records[-1], tail_p=fit.outlier_test()[-1, 1])
    expected = fit.get_prediction([1, 2, 1][: design.shape[1]]).conf_int(obs=True)[0]
    assert belief.predictive(given={"b": 2, "a": 1}).interval(0.95) == pytest.approx(expected)
    assert belief.posterior().shape == pytest.approx(fit.cov_params())
    assert belief.sample(400, seed=0).std(axis=0) == pytest.approx(fit.bse, rel=0.15)


def test_no_prior_loses_no_digits_near_a_billion():
    near, far = (regression().trace(rows(Y, X) + offset)[-1] for offset in (0, 1e9))
    fields = ("mean_0", "sd_0", "hi_1", "noise_sd", "pred_sd", "log_evidence")
    assert_fields(far, **{field: near[field] for field in fields})


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("slope", [0, 1.8])
def test_a_redundant_feature_is_null_and_harms_nothing_else(slope, offset):
    a = X[:, 0] + offset
    alone = regression().trace(rows(Y, a, X[:, 1]))[-1]
    belief = regression(features=["a", "twin", "b"])
    record = belief.trace(rows(Y, a, slope * a + 32.1, X[:, 1]))[-1]
    assert record["mean_1"] is None
    if not (slope and offset):  # seen from 1e9 away, 32.1 is within the rounding of the slope
        assert record["mean_intercept"] is None
    assert (record["mean_0"] is None) == bool(slope)
    assert_fields(record, mean_2=alone["mean_1"], sd_2=alone["sd_1"])
    assert_fields(record, **{f: alone[f] for f in ("pred_lo", "alpha", "surprise", "log_evidence")})
    with pytest.raises(ValueError, match="does not define"):
        belief.predictive(given=[a[0], -5, 0])


def test_a_long_collinear_run_stays_collinear():
    a = np.random.default_rng(1).normal(size=300_000)
    belief = regression()
    belief.update_many(rows(a + np.roll(a, 1), a, a / 3))
    record = belief.record()
    assert (record["mean_0"], record["alpha"]) == (None, (len(a) - 2) / 2)
    assert record["pred_sd"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("prior", [None, PRIOR])
@pytest.mark.parametrize("stuck_at", [0, 1e9])
def test_a_stuck_sensor_leaves_no_trace_once_forgotten(prior, stuck_at):
    data = np.tile(rows(Y, X), (20, 1))
    belief, fresh = (regression("5 events", prior=prior) for _ in range(2))
    belief.update_many(np.vstack([data, np.full((20_000, 3), stuck_at)]))
    assert belief.record()["pred_mean"] == pytest.approx(stuck_at, abs=2)
    expected = fresh.trace(data)[-1]
    assert_fields(belief.trace(data)[-1], **{f: expected[f] for f in ("lo_0", "hi_1", "surprise")})


@pytest.mark.parametrize("prior", [None, PRIOR])
def test_a_year_of_silence_leaves_only_the_prior(prior):
    belief, fresh = (regression("1h", prior=prior) for _ in range(2))
    times = START + np.arange(40.0)
    belief.update_many(rows(Y, X) * 1e9, times=times)
    after, expected = (b.trace(rows(Y, X), times=times + YEAR)[-1] for b in (belief, fresh))
    assert_fields(after, **{f: expected[f] for f in ("lo_0", "hi_intercept", "beta", "surprise")})


def test_a_line_through_the_origin_conforms():
    check_model({"type": "regression", "features": "a", "intercept": False})


def test_a_prediction_needs_every_feature():
    with pytest.raises(Rejected, match="each feature: a, b"):
        regression(prior=PRIOR).predictive(given={"a": 1})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": ["a", "a"]}, "twice"),
        ({"prior": PRIOR | {"mean": [1, 2]}}, "give one number, or 3"),
        ({"predict": {"there": {"a": 1, "c": 2}}}, "each feature"),
        ({"predict": {"there": [1]}}, "list of 2 numbers"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(ValidationError, match=re.escape(message)):
        regression(**settings)


def test_a_feature_may_be_on_or_off():
    belief = Belief({"type": "regression", "features": ["heater"]})
    belief.update_many([[20, "OFF"], [25, True], [22, False], [27, "on"]])
    assert belief.record()["mean_0"] == pytest.approx(5)
