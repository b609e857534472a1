"""The distinct entries of a large array, by hashing. Sorting, as `np.unique` does, is 10x dearer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambayes.models.kernel import Ints, compiled

_MIX = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio


def distinct(entries: NDArray[Any]) -> tuple[Ints, Ints]:
    """Where each distinct entry first stands, and each entry's number among those.

    >>> [part.tolist() for part in distinct(np.array(["b", "a", "b"]))]
    [[0, 1], [0, 1, 0]]
    """
    if entries.dtype.kind != "U":
        entries = entries.astype(np.int64, copy=False)
    words = np.require(entries, requirements=["C", "W"]).view(np.uint32).reshape(len(entries), -1)
    numbers, firsts = np.empty(len(entries), np.int64), np.empty(len(entries), np.int64)
    run = compiled(_number, words, numbers, firsts, 0)
    bits = 12
    while (count := run(words, numbers, firsts, bits)) < 0:
        bits += 3
    return firsts[:count], numbers


def _number(words: NDArray[np.uint32], numbers: Ints, firsts: Ints, bits: int) -> int:
    """Returns the count, or -1 if a table of 2**bits slots is too small."""
    slots = np.full(1 << bits, -1, np.int32)
    count, width = 0, words.shape[1]
    for entry in range(len(words)):
        mixed = np.uint64(0)
        for word in range(width):
            mixed = (mixed + words[entry, word]) * np.uint64(_MIX)
        slot = np.int64(mixed >> np.uint64(64 - bits))
        while (number := slots[slot]) >= 0:
            difference = 0
            for word in range(width):
                difference |= words[firsts[number], word] ^ words[entry, word]
            if not difference:
                break
            slot = (slot + 1) & ((1 << bits) - 1)
        if number < 0:
            if 8 * count > len(slots):
                return -1
            slots[slot], firsts[count], number = count, entry, count
            count += 1
        numbers[entry] = number
    return count
