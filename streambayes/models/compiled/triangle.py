"""A symmetric matrix kept as U' D U, so that no rounding can make it indefinite.

U is upper triangular with ones on its diagonal, and D is diagonal: a square root without the
square roots (Gentleman, 1973). The rows of U are packed end to end, with D in place of the ones.
"""

import numpy as np

from streambayes.models.compiled.kernel import Floats, jitable

UNDERFLOW = 1e-290
"""A smaller entry of D has too few digits left to divide by."""
_CANCELLED = 1e-11


@jitable
def packed_size(size: int) -> int:
    return size * (size + 1) >> 1


@jitable
def row_at(i: int, size: int) -> int:
    """Entry (i, j) is at `row_at(i, size) + j`."""
    return i * size - packed_size(i)


@jitable
def net(a: float, b: float) -> float:
    """a + b, or exactly 0 if they cancel to within rounding."""
    return a + b if abs(a + b) > _CANCELLED * abs(a) else 0.0


@jitable
def absorb(
    factor: Floats, size: int, row: Floats, weight: float, first: int, vast: bool = False
) -> None:
    """Add weight * row' row to the matrix, using up `row`. It counts as 0 before `first`.

    A `vast` weight would make even rounding errors count, so those are cleared.
    """
    for i in range(first, size):
        at, lead = row_at(i, size), row[i]
        pivot = factor[at + i] + weight * lead * lead
        if lead == 0 or pivot < UNDERFLOW:
            continue
        kept, taken = factor[at + i] / pivot, weight * lead / pivot
        factor[at + i] = pivot
        weight *= kept
        for j in range(i + 1, size):
            old, new = factor[at + j], row[j]
            row[j] = net(new, -lead * old) if vast else new - lead * old
            factor[at + j] = net(kept * old, taken * new) if vast else kept * old + taken * new
        if weight == 0:
            return


def pack(root: Floats) -> Floats:
    """The packed factor of root' root."""
    size = root.shape[1]
    factor = np.zeros(packed_size(size))
    for row in root:
        absorb(factor, size, row.copy(), 1.0, 0)
    return factor


def unpack(factors: Floats, size: int) -> tuple[Floats, Floats]:
    """U and the diagonal of D, for each packed factor along the last axis."""
    unit = np.zeros((*factors.shape[:-1], size, size))
    rows, columns = np.triu_indices(size)
    unit[..., rows, columns] = factors
    unit[..., range(size), range(size)] = 1
    return unit, factors[..., rows == columns]


def packed_names(prefix: str, names: list[str]) -> list[str]:
    return [f"{prefix}:{first}:{second}" for i, first in enumerate(names) for second in names[i:]]
