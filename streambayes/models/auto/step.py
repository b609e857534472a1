"""One event of `auto`: forecast it, judge it, and learn from it."""

import math
from itertools import accumulate
from typing import NamedTuple

from streambayes.models.auto import alarm, cycles, experts, shape
from streambayes.models.auto.cycles import DAY, WEEK
from streambayes.models.compiled.absurd import PATIENCE, dwarfed_streak
from streambayes.models.compiled.kernel import Floats, Gap, advance, implements, jitable, update

_CLOCK = ("events", "now", "interval", "last_time")
_HEAD = (*_CLOCK, "last", "last_raw", "smooth", "dwarfed", "at_most", "at_least")
EVENTS, NOW, INTERVAL, LAST_TIME = range(len(_CLOCK))
LAST, LAST_RAW, SMOOTH, DWARFED, AT_MOST, AT_LEAST = range(len(_CLOCK), len(_HEAD))
_BLOCKS = {
    "shape": shape.SLOTS,
    "expert": experts.SLOTS,
    "day": cycles.slots(DAY),
    "week": cycles.slots(WEEK),
    "alarm": alarm.SLOTS,
}
SLOTS = [*_HEAD, *(f"{name}:{slot}" for name, block in _BLOCKS.items() for slot in block)]
SHAPE, EXPERTS, DAILY, WEEKLY, ALARM, _ = accumulate(map(len, _BLOCKS.values()), initial=len(_HEAD))

SMOOTH_MEMORY = 4.0
"""In events, of the `smooth` baseline and of the usual interval."""
CLIP_SPIKES = 8.0
"""The forecasts learn from a reading as if it missed by at most this many usual spikes."""
SETTLING_DAYS = 2.0
"""One day to learn the daily cycle, and one to see how far readings stray from it."""
_ROUNDING_VARIANCE = 1 / 12  # in squared grains
_CREDIBLE_STEP = 1e-9  # of the scale


class AutoParams(NamedTuple):
    clip_spikes: float
    settling_days: float
    rules: alarm.Rules


@implements(advance, AutoParams)
def _move_on(params: AutoParams, state: Floats, gap: Gap) -> None:
    state[NOW] = -math.inf if math.isnan(gap.now) else gap.now
    # One long silence says little about the next interval.
    usual = state[INTERVAL]
    seconds = min(gap.seconds, 2 * usual)
    state[INTERVAL] = usual + (seconds - usual) / SMOOTH_MEMORY if usual > 0 else gap.seconds
    if gap.keep < 1:
        experts.fade(state[EXPERTS:DAILY], gap)
        shape.fade(state[SHAPE:EXPERTS], gap.keep)


@jitable
def _seasonal(state: Floats, time: float) -> tuple[float, float]:
    """The usual reading at this time of day, and of the week. NaN until a day has shown it."""
    day = cycles.usual(DAY, state[DAILY:WEEKLY], time, math.nan)
    return day, day + cycles.usual(WEEK, state[WEEKLY:ALARM], time, 0.0)


@jitable
def _baselines(state: Floats, day: float, week: float) -> experts.Baselines:
    """In the order of `experts.BASELINES`."""
    smooth, last = state[SMOOTH], state[LAST]
    if math.isnan(day):
        return 0.0, smooth, last, smooth, last, smooth
    climb = day - cycles.usual(DAY, state[DAILY:WEEKLY], state[LAST_TIME], day)
    return 0.0, smooth, last, day, last + climb, week


@jitable
def _aim(state: Floats, baselines: experts.Baselines) -> None:
    centre, variance = experts.forecast(state[EXPERTS:DAILY], baselines)
    state[SHAPE + shape.CENTRE], state[SHAPE + shape.SCALE] = centre, math.sqrt(variance)


@jitable
def _aspects(state: Floats, x: float, seasonal: float) -> alarm.Aspects:
    """In the order of `alarm.ASPECTS`."""
    forecast = state[SHAPE + shape.CENTRE]
    return x, x - seasonal, abs(x - seasonal), x - forecast, abs(x - state[LAST])


@jitable
def _start(state: Floats, x: float) -> None:
    now = state[NOW]
    state[:] = 0.0
    state[NOW] = state[LAST_TIME] = now
    state[LAST] = state[LAST_RAW] = state[SMOOTH] = x


@jitable
def _learn(state: Floats, baselines: experts.Baselines, x: float) -> None:
    grain = state[SHAPE + shape.GRAIN]
    experts.learn(state[EXPERTS:DAILY], baselines, x, _ROUNDING_VARIANCE * grain * grain)
    state[SMOOTH] += (x - state[SMOOTH]) / SMOOTH_MEMORY
    state[LAST], state[LAST_TIME] = x, state[NOW]
    state[EVENTS] += 1


@implements(update, AutoParams)
def _add_number(params: AutoParams, state: Floats, x: Floats) -> float:
    reading, errors = x[0], state[SHAPE:EXPERTS]
    credible = _CREDIBLE_STEP * max(errors[shape.SCALE], errors[shape.GRAIN])
    state[DWARFED] = dwarfed_streak(state[DWARFED], credible, reading, reading - state[LAST_RAW])
    if state[EVENTS] == 0 or state[DWARFED] >= PATIENCE:
        _start(state, reading)

    day, week = _seasonal(state, state[NOW])
    baselines = _baselines(state, day, week)
    _aim(state, baselines)
    centre, grain = errors[shape.CENTRE], errors[shape.GRAIN]
    error, step = reading - centre, abs(reading - state[LAST_RAW])
    if grain > 0:
        state[AT_MOST] = shape.tail(errors, error, -1.0)
        state[AT_LEAST] = shape.tail(errors, error, 1.0)
        limit = params.clip_spikes * max(float(shape.spike_size(errors)), grain)
        tamed = min(max(reading, centre - limit), centre + limit)
        log_p = shape.learn(errors, error)
    else:  # a signal that has never moved has no density
        state[AT_MOST] = 1.0 if reading >= state[LAST_RAW] else 0.0
        state[AT_LEAST] = 1.0 if reading <= state[LAST_RAW] else 0.0
        tamed, log_p = reading, math.nan
    if step > 0 and not 0 < grain < step:
        errors[shape.GRAIN] = step
    state[LAST_RAW] = reading

    knows_day = state[DAILY + cycles.ROUNDS] >= params.settling_days
    aspects = _aspects(state, reading, week), _aspects(state, tamed, week)
    unusual = alarm.watch(params.rules, state[ALARM:], state[INTERVAL], knows_day, *aspects)
    if not (unusual and knows_day):  # an incident in a cycle would come back as a daily echo
        cycles.learn(DAY, state[DAILY:WEEKLY], state[NOW], tamed)
        if not math.isnan(day):
            cycles.learn(WEEK, state[WEEKLY:ALARM], state[NOW], tamed - day)
    _learn(state, baselines, tamed)
    _aim(state, _baselines(state, *_seasonal(state, state[NOW] + state[INTERVAL])))
    return log_p
