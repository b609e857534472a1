"""A log's times, read a column at a time. The result is that of `parse_time`, only sooner."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import tzinfo
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambayes.errors import Rejected
from streambayes.times import parse_time

Times = NDArray[np.float64]

_ZONE = re.compile(r"(?:Z?[+-]\d\d:?\d\d|Z| UTC)$")
DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_ISO_SHAPE = re.compile(rb"0000-00-00(?:[T ]00:00(?::00(?:\.0{1,9})?)?)?")
_WEEK = 7 * 86_400
_HOUR = 3_600
_JITTER = 60
"""A step back of up to this many seconds is disorder, not the end of daylight saving."""
_REMEMBERED = 256


class StampReader:
    """Reads one log's times in order, for the order tells a repeated hour's two passes apart."""

    def __init__(self, zone: tzinfo | None) -> None:
        self._zone = zone
        self._recent: Times = np.empty(0)

    def read(self, stamps: Sequence[Any]) -> tuple[Times, dict[int, str]]:
        """Epoch seconds, NaN for None; and by position, why a stamp is not a time."""
        known = len(self._recent)
        times = np.concatenate([self._recent, self._read_alike(stamps)])
        faults = {}
        for index in np.flatnonzero(np.isnan(times[known:])).tolist():
            if stamps[index] is not None:
                try:
                    times[known + index] = self._read_one(stamps[index], times, known + index)
                except Rejected as error:
                    faults[index] = str(error)
        self._recent = times[-_REMEMBERED:]
        return times[known:], faults

    def _read_alike(self, stamps: Sequence[Any]) -> Times:
        """NaN wherever a stamp needs reading by itself."""
        if not stamps or stamps.count(None) == len(stamps):
            return np.full(len(stamps), np.nan)
        with suppress(ValueError, TypeError, OverflowError):
            is_iso = isinstance(stamps[0], str) and stamps[0][4:5] == "-"
            return self._read_iso(stamps) if is_iso else _read_epochs(stamps)
        if len(stamps) < 32:
            return np.full(len(stamps), np.nan)
        # Halving keeps one odd stamp from slowing all the others.
        half = len(stamps) // 2
        return np.concatenate([self._read_alike(stamps[:half]), self._read_alike(stamps[half:])])

    def _read_iso(self, stamps: Sequence[str]) -> Times:
        zone = _ZONE.search(stamps[0], 16)
        text = "\n".join(stamps).encode() + b"\n"
        if zone:
            bare = text.replace(zone[0].encode() + b"\n", b"\n")
            if len(text) - len(bare) != len(zone[0]) * len(stamps):
                raise ValueError("the zones differ")
            text = bare
        # NumPy also takes "now", "2026" and the like, so it sees only what has the right shape.
        shapes = text.translate(DIGITS_TO_ZERO)
        width = shapes.index(b"\n")
        local: Any
        if shapes == shapes[: width + 1] * len(stamps):
            distinct = {shapes[:width]}
            local = np.ndarray(len(stamps), f"S{width}", text, strides=(width + 1,)).tolist()
        else:
            distinct, local = set(shapes[:-1].split(b"\n")), text[:-1].split(b"\n")
        if len(local) != len(stamps) or not all(map(_ISO_SHAPE.fullmatch, distinct)):
            raise ValueError("the spellings differ")
        micros = np.array(local, "M8[us]").view(np.int64)
        for extreme in (int(micros.argmin()), int(micros.argmax())):  # raises past the years 1-9999
            parse_time(stamps[extreme], self._zone)
        if zone:
            offset = -parse_time("1970-01-01T00:00:00" + zone[0])
            return (micros - int(offset) * 1_000_000) / 1e6
        weeks, week_of = np.unique(micros // (_WEEK * 1_000_000), return_inverse=True)
        offsets = np.array([self._steady_offset(week * _WEEK) for week in weeks.tolist()])
        seconds: Times = (micros - offsets[week_of] * 1e6) / 1e6
        return seconds

    def _steady_offset(self, start: int) -> float:
        """The zone's offset in the week from this local time, or NaN if the clocks change."""
        first, last = (
            local - parse_time(str(np.datetime64(local, "s")), self._zone)
            for local in (start - 2 * _HOUR, start + _WEEK + 2 * _HOUR)
        )
        return first if first == last else math.nan

    def _read_one(self, stamp: Any, times: Times, index: int) -> float:
        first = parse_time(stamp, self._zone)
        second = parse_time(stamp, self._zone, near=first + 2 * _HOUR)
        if first == second:
            return first
        before = times[max(0, index - _REMEMBERED) : index]
        before = before[~np.isnan(before)]
        if np.sign(np.diff(before)).sum() < 0:  # newest first
            return -_choose_pass(-second, -first, -before)
        return _choose_pass(first, second, before)


def _choose_pass(first: float, second: float, before: Times) -> float:
    """Which reading of a time in the repeated hour continues a rising series."""
    if not len(before):
        return first
    last = before[-1]
    if first != last:
        return second if first < last - _JITTER <= second else first
    # Hourly data repeats the stamp itself: the second pass starts once each series has had a row.
    earlier = before[before != last]
    is_hourly = len(earlier) and last - earlier[-1] == second - first
    is_full = is_hourly and (before == last).sum() >= (before == earlier[-1]).sum()
    return second if is_full else first


def _read_epochs(stamps: Sequence[Any]) -> Times:
    counts = np.fromiter(map(float, stamps), np.float64, len(stamps))
    extremes = float(counts.min()), float(counts.max())
    units = {round(count / parse_time(count)) if count else 1 for count in extremes}
    if len(units) > 1:
        raise ValueError("the units differ")
    seconds: Times = counts / units.pop()
    return seconds
