"""A weighted mixture of distributions: the prediction of a model that is unsure of its case."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy import special

from streambayes.models.distributions.continuous import Array, Distribution, scipy_stats
from streambayes.models.distributions.counts import least_count

_MAX_ITERATIONS = 200


def stack(answers: Iterable[Array], records: int) -> Array:
    """Join the answers of a mixture's parts into one array of (components, records)."""
    blocks = [np.atleast_2d(answer) for answer in answers]
    return np.concatenate([np.broadcast_to(block, (len(block), records)) for block in blocks])


def weigh(weights: Array, values: Array) -> Array:
    """Sum over components. One that is ruled out has no say, even if its answer is undefined."""
    return np.where(weights == 0, 0, weights * values).sum(axis=0)


@dataclass
class Mixture(Distribution):
    """`weights` is (components, records). A part with 2-D parameters is several components."""

    weights: Array
    parts: Sequence[Distribution]

    def __post_init__(self) -> None:
        self.discrete = self.parts[0].discrete

    def _each(self, answer: Callable[[Distribution], Array]) -> Array:
        return stack(map(answer, self.parts), self.weights.shape[1])

    def mean(self) -> Array:
        return weigh(self.weights, self._each(lambda part: part.mean()))

    def sd(self) -> Array:
        means = self._each(lambda part: part.mean())
        between = (means - weigh(self.weights, means)) ** 2
        return np.sqrt(weigh(self.weights, self._each(lambda part: part.sd()) ** 2 + between))

    def cdf(self, x: Array) -> Array:
        return np.minimum(weigh(self.weights, self._each(lambda part: part.cdf(x))), 1)

    def sf(self, x: Array) -> Array:
        return np.minimum(weigh(self.weights, self._each(lambda part: part.sf(x))), 1)

    def between(self, low: float, high: float) -> Array:
        return weigh(self.weights, self._each(lambda part: part.between(low, high)))

    def quantile(self, q: float) -> Array:
        own = self._each(lambda part: part.quantile(q))
        # Components too light to move the answer's last digit need not widen the search.
        counts = ~(self.weights < 1e-18)
        low = np.where(counts, own, np.inf).min(axis=0)
        high = np.where(counts, own, -np.inf).max(axis=0)
        if self.discrete:
            return least_count(self.cdf, q, low, high)
        return _solve(lambda x: special.ndtri(self.cdf(x)) - special.ndtri(q), low, high)

    def frozen(self) -> Any:
        members = [member.frozen() for part in self.parts for member in _members(part)]
        weights = self.weights[:, 0]

        def blend(method: str) -> Any:
            return lambda _, x: sum(
                weight * getattr(member, method)(x)
                for weight, member in zip(weights, members, strict=True)
                if weight > 0
            )

        def draw(_: Any, size: Any = None, random_state: Any = None) -> Array:
            chosen = random_state.choice(len(members), size=size, p=weights)
            draws = np.empty(np.shape(chosen))
            for index in np.unique(chosen):
                picked = chosen == index
                draws[picked] = members[index].rvs(picked.sum(), random_state=random_state)
            return draws

        density = "pmf" if self.discrete else "pdf"
        methods = {f"_{name}": blend(name) for name in ("cdf", "sf", density)}
        methods["_rvs"] = draw
        methods["_stats"] = lambda _: (self.mean().item(), self.sd().item() ** 2, None, None)
        base = scipy_stats().rv_discrete if self.discrete else scipy_stats().rv_continuous
        return type("mixture", (base,), methods)(name="mixture")()


def _members(part: Any) -> list[Distribution]:
    stacked = {f.name: getattr(part, f.name) for f in fields(part)}
    stacked = {name: value for name, value in stacked.items() if np.ndim(value) == 2}
    if not stacked:
        return [part]
    columns = zip(*np.broadcast_arrays(*stacked.values()), strict=True)
    return [replace(part, **dict(zip(stacked, column, strict=True))) for column in columns]


def _solve(rising: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The root of a rising function in each bracket, by the Anderson-Björck false position.

    Each entry stops by itself, so its answer does not depend on the others in the batch.
    """
    old, new = low, high
    at_old, at_new = rising(old), rising(new)
    new = np.where(at_old >= 0, low, high)
    searching = (at_old < 0) & (at_new > 0)
    for iteration in range(_MAX_ITERATIONS):
        if not searching.any():
            break
        guess = new - at_new * (new - old) / (at_new - at_old)
        inside = (guess - old) * (guess - new) < 0
        # Alternate with bisection once it is slow, as on the plateau between two modes.
        trusted = inside & (iteration < 8 or iteration % 2 == 0)
        guess = np.where(trusted, guess, (old + new) / 2)
        at_guess = rising(guess)
        crossed = at_guess * at_new < 0
        damping = 1 - at_guess / at_new
        at_old = np.where(crossed, at_new, at_old * np.where(damping > 0, damping, 0.5))
        old = np.where(crossed, new, old)
        new, at_new = np.where(searching, guess, new), at_guess
        searching &= (np.abs(at_guess) > 1e-13) & (np.abs(new - old) > 1e-15 * np.abs(new))
    return new
