"""Distributions of counts, vectorised like those in `distributions`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from streambayes.models.distributions import Array, Distribution, beta_cdf, only, scipy_stats


def least_count(cdf: Callable[[Array], Array], q: float, low: Array, high: Array) -> Array:
    """The least whole number in low..high whose cdf reaches q, by bisection."""
    while True:
        middle = np.floor((low + high) / 2)
        # Past 2**53 neighbours merge, so progress is the test and not the width.
        searching = (middle < high) & (middle + 1 > low)
        if not searching.any():
            return high
        reached = cdf(middle) >= q
        high = np.where(searching & reached, middle, high)
        low = np.where(searching & ~reached, middle + 1, low)


class CountDistribution(Distribution):
    discrete = True

    def quantile(self, q: float) -> Array:
        # Cantelli's inequality brackets a quantile of any distribution.
        mean, sd = self.mean(), self.sd()
        low = np.maximum(np.ceil(mean - sd * np.sqrt((1 - q) / q)), 0)
        return least_count(self.cdf, q, low, np.ceil(mean + sd * np.sqrt(q / (1 - q))))


def _whole_values_up_to(x: Array) -> Array:
    return np.maximum(np.floor(x), 0) + 1


@dataclass
class Poisson(CountDistribution):
    rate: Array

    def mean(self) -> Array:
        return self.rate

    def sd(self) -> Array:
        return np.sqrt(self.rate)

    def cdf(self, x: Array) -> Array:
        return special.gammaincc(_whole_values_up_to(x), self.rate) * (x >= 0)

    def sf(self, x: Array) -> Array:
        return np.maximum(special.gammainc(_whole_values_up_to(x), self.rate), x < 0)

    def frozen(self) -> Any:
        return scipy_stats().poisson(*only(self.rate))


@dataclass
class GammaPoisson(CountDistribution):
    """The negative binomial: a Poisson count whose mean is Gamma(shape, rate)."""

    shape: Array
    rate: Array

    def mean(self) -> Array:
        return self.shape / self.rate

    def sd(self) -> Array:
        return np.sqrt(self.shape * (self.rate + 1)) / self.rate

    def cdf(self, x: Array) -> Array:
        miss = 1 / (self.rate + 1)
        return beta_cdf(self.shape, _whole_values_up_to(x), self.rate * miss, miss) * (x >= 0)

    def sf(self, x: Array) -> Array:
        miss = 1 / (self.rate + 1)
        tail = beta_cdf(_whole_values_up_to(x), self.shape, miss, self.rate * miss)
        return np.maximum(tail, x < 0)

    def frozen(self) -> Any:
        shape, rate = only(self.shape, self.rate)
        return scipy_stats().nbinom(shape, rate / (rate + 1))


@dataclass
class Binomial(CountDistribution):
    trials: int
    p: Array

    def mean(self) -> Array:
        return self.trials * self.p

    def sd(self) -> Array:
        return np.sqrt(self.trials * self.p * (1 - self.p))

    def cdf(self, x: Array) -> Array:
        return special.bdtr(np.clip(np.floor(x), 0, self.trials), self.trials, self.p) * (x >= 0)

    def sf(self, x: Array) -> Array:
        tail = special.bdtrc(np.clip(np.floor(x), 0, self.trials), self.trials, self.p)
        return np.maximum(tail, x < 0)

    def frozen(self) -> Any:
        return scipy_stats().binom(self.trials, *only(self.p))


@dataclass
class BetaBinomial(CountDistribution):
    """Successes in some trials whose chance is Beta(alpha, beta)."""

    trials: int
    alpha: Array
    beta: Array

    def mean(self) -> Array:
        return self.trials * self.alpha / (self.alpha + self.beta)

    def sd(self) -> Array:
        total = self.alpha + self.beta
        return np.sqrt(self.mean() * self.beta / total * (total + self.trials) / (total + 1))

    def _mass(self, chosen: Array) -> Array:
        # Each probability is a ratio away from the one before, which needs no lgamma.
        k, n = np.arange(self.trials), self.trials
        alpha, beta = self.alpha[..., None], self.beta[..., None]
        steps = np.log((n - k) / (k + 1) * (alpha + k) / (beta + (n - k - 1)))
        logs = np.concatenate([np.zeros_like(alpha), np.cumsum(steps, axis=-1)], axis=-1)
        return (special.softmax(logs, axis=-1) * chosen).sum(axis=-1)

    def cdf(self, x: Array) -> Array:
        return self._mass(np.arange(self.trials + 1) <= np.expand_dims(x, -1))

    def sf(self, x: Array) -> Array:
        return self._mass(np.arange(self.trials + 1) > np.expand_dims(x, -1))

    def frozen(self) -> Any:
        return scipy_stats().betabinom(self.trials, *only(self.alpha, self.beta))
