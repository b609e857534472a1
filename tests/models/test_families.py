"""The further families against quadrature over SciPy's own likelihoods."""

import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import special, stats

from streambayes import Belief
from tests.models.oracles import assert_fields
from tests.support.engines import engine_for, feed
from tests.support.places import example_models

MODELS = {k[9:]: v for k, v in example_models().items() if k.startswith("families-")}
CASES = {
    "retries": (stats.beta(6, 3), lambda p: stats.nbinom(1, p)),
    "misses": (stats.beta(6, 3), lambda p: stats.nbinom(3, p)),
    "jitter": (stats.invgamma(3, scale=2), lambda v: stats.norm(0, v**0.5)),
    "repairs": (stats.gamma(3, scale=0.5), lambda r: stats.gamma(2.5, scale=1 / r)),
    "wear": (stats.gengamma(3, -2, scale=200**0.5), lambda s: stats.weibull_min(2, scale=s)),
    "uploads": (stats.gamma(6, scale=1 / 3), lambda a: stats.pareto(a, scale=1000)),
    "polling": (stats.pareto(3, scale=10), lambda limit: stats.uniform(0, limit)),
}
NODES, WEIGHTS = special.roots_legendre(400)


def draws(name, size, seed=0):
    model, rng = Belief(MODELS[name]).model, np.random.default_rng(seed)
    truth = model.draw(model.empty_state(), rng)
    return truth["parameter"], model.observe(truth, rng, size)[:, 0]


@pytest.mark.parametrize("name", CASES)
def test_equals_quadrature(name):
    (prior, given), values, belief = CASES[name], draws(name, 25)[1], Belief(MODELS[name])
    belief.update_many(values)
    record, low, high = belief.record(), *belief.posterior().ppf([1e-15, 1 - 1e-15])
    at = low + (high - low) * (NODES + 1) / 2
    each = given(at)
    density = getattr(each, "pmf" if name in ("retries", "misses") else "pdf")
    joint = WEIGHTS * (high - low) / 2 * prior.pdf(at) * density(values[:, None]).prod(axis=0)
    w = joint / joint.sum()
    assert_fields(record, log_evidence=np.log(joint.sum()), mean=w @ at)
    assert_fields(record, sd=np.sqrt(w @ (at - w @ at) ** 2))
    if name != "uploads":
        mean = w @ each.mean()
        assert_fields(record, pred_mean=mean)
        assert_fields(record, pred_sd=np.sqrt(w @ (each.var() + (each.mean() - mean) ** 2)))
    if name in ("retries", "misses"):
        assert w @ each.cdf(record["pred_hi"] - 1) < 0.975 <= w @ each.cdf(record["pred_hi"])
    else:
        assert w @ each.cdf(record["pred_lo"]) == pytest.approx(0.025, rel=1e-9)


def test_lognormal_is_normal_on_the_logarithm():
    values = draws("latency", 20)[1]
    ours = Belief(MODELS["latency"]).trace(values)[-1]
    logs = Belief(MODELS["latency"] | {"type": "normal"}).trace(np.log(values))[-1]
    assert_fields(ours, lo=logs["lo"], tail_p=logs["tail_p"], pred_hi=np.exp(logs["pred_hi"]))
    assert_fields(ours, log_evidence=logs["log_evidence"] - np.log(values).sum())


def test_angle_equals_quadrature():
    values, at = np.array([350, 20, 40, 335, 10.0]), np.radians(np.arange(720) / 2)[:, None]
    kappas = 2.0 ** (np.arange(-12, 49) / 3)
    joint = np.prod([stats.vonmises.pdf(x - at, kappas) for x in np.radians(values)], axis=0)
    evidence = np.log(joint.mean()) + 5 * np.log(np.pi / 180)
    assert_fields(Belief("angle").trace(values)[-1], log_evidence=evidence)
    record = Belief({"type": "angle", "concentration": 2}).trace(values)[-1]
    total = np.exp(1j * np.radians(values)).sum()
    assert_fields(record, hi=np.degrees(stats.vonmises.ppf(0.975, 2 * abs(total), np.angle(total))))


@pytest.mark.parametrize(
    ("family", "parameter", "known", "given"),
    [
        ("bernoulli", "p", {}, lambda at: stats.bernoulli(at).logpmf),
        ("poisson", "rate", {}, lambda at: stats.poisson(at).logpmf),
        ("exponential", "rate", {}, lambda at: stats.expon(scale=1 / at).logpdf),
        ("normal", "mean", {"sd": 2}, lambda at: stats.norm(at, 2).logpdf),
        ("normal", "sd", {"mean": 1}, lambda at: stats.norm(1, at).logpdf),
    ],
)
def test_grid_equals_enumeration(family, parameter, known, given):
    grid = {"likelihood": family, "parameter": parameter, "known": known, "from": 0.1, "to": 0.9}
    grid |= {"points": 9, "prior": list(range(1, 10))}
    values, at = np.array([0, 1, 1, 0, 1, 1]), np.arange(1, 10) / 10
    belief = Belief({"type": "hypotheses", "grid": grid}, queries={"it": {"above": 0.3}})
    joint = np.log(at / at.sum()) + given(at)(values[:, None]).sum(axis=0)
    w, record = special.softmax(joint), belief.trace(values)[-1]
    assert_fields(record, log_evidence=special.logsumexp(joint), mean=w @ at, q_it=w[3:].sum())


@pytest.mark.parametrize("name", [*CASES, "latency"])
def test_intervals_cover_the_truth(name):
    belief, rng, truths = Belief(MODELS[name]), np.random.default_rng(1), []
    for key in range(1000):
        truths.append(belief.model.draw(belief.model.empty_state(), rng))
        belief.update_many(belief.model.observe(truths[-1], rng, 8)[:, 0], key)
    pairs = zip(truths, belief.records(), strict=True)
    covered = [record["lo"] <= truth["parameter"] <= record["hi"] for truth, record in pairs]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.028)


@pytest.mark.parametrize("name", [*CASES, "latency", "wind", "bias"])
def test_a_stuck_sensor_near_1e9_and_a_years_gap(name):
    belief = Belief(MODELS[name], half_life="1h")
    belief.update_many(np.full(20_000, 1e9), times=1.7e9 + np.arange(20_000))
    assert belief.record()["lo"] <= belief.record()["hi"]
    values = draws(name, 9)[1]
    times = 1.7e9 + 366 * 86_400 + np.arange(9)
    after = belief.trace(values, times=times)[-1]
    if name != "polling":  # its largest reading never fades
        fresh = Belief(MODELS[name], half_life="1h").trace(values, times=times)[-1]
        assert_fields(after, mean=fresh["mean"], surprise=fresh["surprise"])


def test_rivals_over_different_ranges_compare():
    rivals = {"log": {"model": MODELS["latency"]}, "memoryless": {"exponential": {"rate": 0.1}}}
    records = Belief({"type": "hypotheses", "hypotheses": rivals}).trace([20, 0])
    assert 0 < records[0]["p_log"] < 1
    assert records[1]["p_log"] == 0


def test_labels_are_learned_up_to_the_cap():
    engine = engine_for({"type": "categorical", "max_labels": 2})
    records, reasons = feed(engine, 'a"é', "b", "c", "b")
    assert reasons == ["the new label 'c' would exceed max_labels (2)"]
    assert "pred_p_b" not in records[0]
    assert_fields(records[-1], **{"pred_p_b": 2.5 / 4, 'pred_p_a"é': 1.5 / 4, "pred_new_p": 0})


def test_learned_labels_survive_the_store_and_an_export(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(
        "beliefs: {b: {input: {topic: t}, model: {type: categorical, max_labels: 3}}}"
    )
    log = tmp_path / "log.jsonl"
    log.write_text('{"tst": 1772366400, "topic": "t", "payload": "Überlast 7"}\n')

    def run(command, *arguments, store):
        line = [sys.executable, "-m", "streambayes", command, config, *arguments, "--store", store]
        return subprocess.run(line, check=True, capture_output=True).stdout

    first, second, backup = tmp_path / "a.db", tmp_path / "b.db", tmp_path / "backup.jsonl"
    run("replay", log, store=first)
    backup.write_bytes(run("export", store=first))
    run("import", backup, store=second)
    assert_fields(json.loads(run("show", "--json", store=second)), **{"pred_p_Überlast 7": 2 / 3})


def test_angle_intervals_cover_the_truth():
    belief, rng, truths = Belief("angle"), np.random.default_rng(1), []
    for key in range(1000):
        truths.append(belief.model.draw(belief.model.empty_state(), rng))
        belief.update_many(belief.model.observe(truths[-1], rng, 8)[:, 0], key)
    pairs = zip(truths, belief.records(), strict=True)
    covered = [(t["parameter"] - r["lo"]) % 360 <= r["hi"] - r["lo"] for t, r in pairs]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.028)


@pytest.mark.parametrize(
    ("model", "mean"), [("poisson", 1e9), ("exponential", 1e-9), ("normal", 1e9)]
)
@pytest.mark.parametrize("half_lives", [1, 1050, 1070, 8760])
def test_reference_priors_outlast_gaps_that_leave_subnormal_weights(model, mean, half_lives):
    belief = Belief(model, half_life="1h")
    belief.update_many(np.full(1000, 1e9), times=1.7e9 + np.arange(1000))
    belief.update_many(np.full(1000, 1e9), times=1.7e9 + 3600 * half_lives + np.arange(1000))
    assert belief.record()["mean"] == pytest.approx(mean, rel=1e-9)
