"""How native code knows that its time is up."""

import ctypes
import math
import time

from safe_rl_gym.numerics.native import Record, call_back, native

_CLOCK = ctypes.CFUNCTYPE(ctypes.c_double)(time.perf_counter)
CLOCK = ctypes.cast(_CLOCK, ctypes.c_void_p).value


class Alarm(Record):
    """A new one never rings."""

    clock: int  # the address of a function that gives the time
    deadline: float
    rang: int


@native
def set_alarm(alarm: Alarm, clock: int, deadline: float) -> None:
    alarm.clock, alarm.deadline, alarm.rang = clock if deadline < math.inf else 0, deadline, 0


@native
def is_late(alarm: Alarm) -> bool:
    if alarm.clock and not alarm.rang:
        alarm.rang = call_back(alarm.clock) > alarm.deadline
    return alarm.rang != 0
