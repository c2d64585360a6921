"""A made-up GPU lab: mostly small, short jobs, a few wide and long ones, and busier by day."""

from math import exp, log, pi, sin
from random import Random

from rota.model.resources import GIB, MILLI, Resources
from rota.model.trace import Part, Trace, TraceJob

_DAY_S = 86400
_SHARE_BY_GPUS = {1: 60, 2: 14, 4: 12, 8: 10, 16: 3, 32: 1}
_MEDIAN_RUN_S, _SPREAD, _LONGEST_S = 1800, 1.4, 3 * _DAY_S
_LIMITS_S = [900, 3600, 4 * 3600, 12 * 3600, _DAY_S, 3 * _DAY_S, 7 * _DAY_S]
_USERS = 20


def generate(jobs: int, seed: int, largest: Resources) -> Trace:
    """Arrivals are about a minute apart, to be scaled to a load. No job is above `largest`."""
    random, made, at = Random(seed), [], 0.0
    unit = Resources(2 * MILLI, 16 * GIB, MILLI) if largest.milligpus else Resources(MILLI)
    sizes = [units for units in _SHARE_BY_GPUS if (unit * units).fits_in(largest)]
    if not sizes:
        unit, sizes = unit.at_most(largest), [1]
    for number in range(jobs):
        # Each tenth of the jobs makes one wave, whatever the time that it is scaled to.
        at += random.expovariate(1 + 0.6 * sin(20 * pi * number / jobs)) * 60
        [units] = random.choices(sizes, [_SHARE_BY_GPUS[each] for each in sizes])
        run_s = min(_LONGEST_S, exp(random.gauss(log(_MEDIAN_RUN_S * units**0.3), _SPREAD)))
        # People ask for a round time, and for more than they need.
        wanted_s = run_s * random.uniform(1.1, 2)
        user = int(_USERS * random.random() ** 2)
        made.append(
            TraceJob(
                at,
                (Part(unit * units, (round(run_s),)),),
                user=f"user{user}",
                time_s=next(each for each in _LIMITS_S if each >= wanted_s),
                divisible=True,
            )
        )
    return Trace("synthetic", made)
