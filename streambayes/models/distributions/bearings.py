"""Directions as values, and distributions of them that are symmetric about their centre."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from streambayes.models.distributions.continuous import Array, Distribution, custom_frozen, defined
from streambayes.values import Number, plain

_POINTS = ("n", "nne", "ne", "ene", "e", "ese", "se", "sse")
_POINTS += ("s", "ssw", "sw", "wsw", "w", "wnw", "nw", "nnw")  # type: ignore[assignment]
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(24)
_DEPTH = 30.0  # integrals stop where the density has fallen by this many nats


@dataclass(frozen=True)
class Bearing(Number):
    """Any number of degrees or radians, or a compass point such as NNE."""

    noun: str = "a direction"
    turn: float = 360.0

    def parse(self, raw: Any) -> float | None:
        if isinstance(raw, str) and plain(raw) in _POINTS:
            return _POINTS.index(plain(raw)) * self.turn / len(_POINTS)
        return super().parse(raw)


@dataclass
class Arc(Distribution):
    """The mean direction, or the next one, over a mixture of concentrations.

    `weights` is (records, concentrations), and `length` is each record's resultant. Quantiles run
    through the centre without wrapping; `cdf` and `sf` count from 0 to one turn.
    """

    centre: Array
    length: Array
    weights: Array
    kappas: Array
    turn: float
    of_next: bool

    def _log_density(self, angle: Array, kappa: Array, length: Array) -> Array:
        drop = 4 * length * np.sin(angle / 2) ** 2
        log_p = -np.log(2 * np.pi * special.i0e(kappa * length))
        if not self.of_next:
            return log_p - kappa * drop / 2
        joined = np.sqrt(np.maximum((length + 1) ** 2 - drop, 0))
        ratio = special.i0e(kappa * joined) / special.i0e(kappa)
        return log_p + np.log(ratio) - kappa * drop / (joined + length + 1)

    def _beyond(self, angle: Array, power: int = 0) -> tuple[Array, Array]:
        """The integral of offset ** power from an offset to pi, and the density at that offset."""
        rows, columns = np.nonzero(self.weights > 1e-16)
        weight, kappa, length = self.weights[rows, columns], self.kappas[columns], self.length[rows]
        start = np.broadcast_to(angle, self.length.shape)[rows]
        if self.of_next:
            joined = np.sqrt(np.maximum(length**2 + 1 + 2 * length * np.cos(start), 0))
            cosine = (np.maximum(joined - _DEPTH / kappa, 0) ** 2 - length**2 - 1) / (2 * length)
            stop = np.arccos(np.clip(cosine, -1, 1))
        else:
            reach = np.sin(start / 2) ** 2 + _DEPTH / (2 * kappa * length)
            stop = 2 * np.arcsin(np.sqrt(np.minimum(reach, 1)))
        half = np.maximum(stop - start, 0) / 2
        nodes = start[:, None] + half[:, None] * (_NODES + 1)
        values = np.exp(self._log_density(nodes, kappa[:, None], length[:, None])) * nodes**power
        parts = half * (values * _NODE_WEIGHTS).sum(axis=1)
        at_start = np.exp(self._log_density(start, kappa, length))
        mass, density = (np.bincount(rows, weight * v, len(self.length)) for v in (parts, at_start))
        return defined(self.centre >= 0, mass), density

    def _offset(self, x: Array) -> tuple[Array, Array]:
        """Whole turns from the centre, and the radians that remain."""
        turns = (x - self.centre) / self.turn
        return np.round(turns), 2 * np.pi * (turns - np.round(turns))

    def _unwound_cdf(self, x: Array) -> Array:
        turns, offset = self._offset(x)
        tail = self._beyond(np.abs(offset))[0]
        return turns + np.where(offset < 0, tail, 1 - tail)

    def mean(self) -> Array:
        return self.centre

    def sd(self) -> Array:
        return np.sqrt(2 * self._beyond(0.0, 2)[0]) * self.turn / (2 * np.pi)

    def cdf(self, x: Array) -> Array:
        return np.clip(self._unwound_cdf(np.clip(x, 0, self.turn)) - self._unwound_cdf(0.0), 0, 1)

    def sf(self, x: Array) -> Array:
        return 1 - self.cdf(x)

    def between(self, low: float, high: float) -> Array:
        """The arc from `low` upward to `high`, through 0 if need be."""
        span = high - low if high > low else (high - low) % self.turn
        return np.clip(self._unwound_cdf(low + span) - self._unwound_cdf(low), 0, 1)

    def tails(self, x: Array) -> tuple[Array, Array]:
        """To either side of x, as far as the point opposite the centre."""
        offset = self._offset(x)[1]
        tail = self._beyond(np.abs(offset))[0]
        return np.where(offset < 0, tail, 1 - tail), np.where(offset < 0, 1 - tail, tail)

    def quantile(self, q: float) -> Array:
        # The tail is convex, so Newton's steps from the centre never overshoot.
        offset, searching = np.zeros_like(self.length), self.centre >= 0
        for _ in range(100):
            mass, density = self._beyond(offset)
            step = np.where(searching, (mass - min(q, 1 - q)) / density, 0)
            offset, searching = offset + step, step > 1e-7 * offset
            if not searching.any():
                break
        return self.centre + np.sign(q - 0.5) * offset * self.turn / (2 * np.pi)

    def frozen(self) -> Any:
        def density(x: Array) -> Array:
            logs = self._log_density(self._offset(x[..., None])[1], self.kappas, self.length)
            return np.exp(logs) @ self.weights[0] * 2 * math.pi / self.turn

        centre = self.centre.item()
        support = (centre - self.turn / 2, centre + self.turn / 2)
        cdf = np.vectorize(lambda x: self.tails(x)[0].item())
        return custom_frozen(self, support, pdf=density, cdf=cdf, sf=lambda x: 1 - cdf(x))
