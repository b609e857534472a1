"""Textbook batch formulas in 50-digit arithmetic. They share no code with the kernels.

Each takes all the data with its weights, and gives the posterior's parameters and the log of its
normalising constant. Every predictive probability is a ratio of two such constants.
"""

import mpmath as mp
import pytest

mp.mp.dps = 50


def assert_fields(record, **expected):
    wanted = {name: float(value) for name, value in expected.items()}
    assert {name: record[name] for name in wanted} == pytest.approx(wanted, rel=1e-9, abs=1e-300)


def assert_distribution(record, frozen, prefix="", suffix=""):
    values = (frozen.mean(), frozen.std(), frozen.ppf(0.025), frozen.ppf(0.975))
    names = (f"{prefix}{name}{suffix}" for name in ("mean", "sd", "lo", "hi"))
    assert_fields(record, **dict(zip(names, values, strict=True)))


def weights(count, half_life=None):
    if half_life is None:
        return [mp.mpf(1)] * count
    return [mp.mpf(2) ** (-mp.mpf(count - 1 - i) / half_life) for i in range(count)]


def dirichlet(prior, data, w):
    alpha = [a + mp.fdot(w, [row[j] for row in data]) for j, a in enumerate(prior)]
    log_z = mp.fsum(map(mp.loggamma, alpha)) - mp.loggamma(mp.fsum(alpha))
    orderings = [
        mp.loggamma(sum(row) + 1) - mp.fsum(mp.loggamma(k + 1) for k in row) for row in data
    ]
    return alpha, log_z + mp.fdot(w, orderings)


def gamma_poisson(prior, data, w):
    shape, rate = prior[0] + mp.fdot(w, data), prior[1] + mp.fsum(w)
    factorials = mp.fdot(w, [mp.loggamma(k + 1) for k in data])
    return (shape, rate), mp.loggamma(shape) - shape * mp.log(rate) - factorials


def gamma_exponential(prior, data, w):
    shape, rate = prior[0] + mp.fsum(w), prior[1] + mp.fdot(w, data)
    return (shape, rate), mp.loggamma(shape) - shape * mp.log(rate)


def normal_known(prior, data, w):
    mean, sd, noise = map(mp.mpf, prior)
    precision = 1 / sd**2 + mp.fsum(w) / noise**2
    centre = (mean / sd**2 + mp.fdot(w, data) / noise**2) / precision
    squares = mean**2 / sd**2 + mp.fdot(w, [mp.mpf(x) ** 2 for x in data]) / noise**2
    log_z = -mp.log(precision) / 2 - (squares - precision * centre**2) / 2
    return (centre, 1 / mp.sqrt(precision)), log_z - mp.fsum(w) * mp.log(2 * mp.pi * noise**2) / 2


def normal_inverse_wishart(prior, data, w):
    mean0, kappa0, dof0, scale0 = mp.matrix(prior[0]), prior[1], prior[2], mp.matrix(prior[3])
    size, total = len(mean0), mp.fsum(w)
    kappa, dof = kappa0 + total, dof0 + total
    mean, scale = kappa0 * mean0, scale0 + kappa0 * mean0 * mean0.T
    for weight, row in zip(w, map(mp.matrix, data), strict=True):
        mean += weight * row
        scale += weight * row * row.T
    mean /= kappa
    scale -= kappa * mean * mean.T
    log_z = mp.fsum(mp.loggamma((dof - j) / 2) for j in range(size))
    log_z -= (dof * mp.log(mp.det(scale)) + size * mp.log(kappa) + total * size * mp.log(mp.pi)) / 2
    return (mean, kappa, dof, scale), log_z


def normal_inverse_gamma(prior, data, w):
    mean, kappa, alpha, beta = prior
    wishart = ([mean], kappa, 2 * alpha, [[2 * beta]])
    (mean, kappa, dof, scale), log_z = normal_inverse_wishart(wishart, [[x] for x in data], w)
    return (mean[0], kappa, dof / 2, scale[0, 0] / 2), log_z


def surprise(oracle, prior, data, w):
    return oracle(prior, data[:-1], w[:-1])[1] - oracle(prior, data, w)[1]


def log_evidence(oracle, prior, data):
    return oracle(prior, data, weights(len(data)))[1] - oracle(prior, [], [])[1]
