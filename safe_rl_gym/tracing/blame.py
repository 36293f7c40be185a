"""Finding the line of the user's code that is at fault."""

import linecache
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.tracing.comparison import TOLERANCE, Difference
from safe_rl_gym.tracing.numpy_hook import is_library
from safe_rl_gym.tracing.traced_call import TracedCall, as_column

_MOST_STEPS = 2000  # of a replay: beyond them, a refusal would be slow


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.number).strip()
        return f'  File "{self.file}", line {self.number}' + (f"\n    {source}" if source else "")


class _Step(NamedTuple):
    """A line that has just run, and what it left behind."""

    line: Line
    values: dict[str, Symbolic]


def _line(frame: FrameType, number: int | None = None) -> Line:
    return Line(frame.f_code.co_filename, number or frame.f_lineno)


def _is_users(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return not is_library(frame) and package not in sys.stdlib_module_names


def line_of_error(error: BaseException) -> Line | None:
    """The innermost line of the user's in the traceback."""
    lines = [_line(frame, n) for frame, n in traceback.walk_tb(error.__traceback__) if _is_users(frame)]
    return lines[-1] if lines else None


def line_of_result(call: TracedCall) -> Line | None:
    steps = _replay(call.on_symbols)
    return steps[-1].line if steps else None


def line_of_nan(call: TracedCall) -> Line | None:
    """The first line that leaves a NaN constant in a variable, or returns one."""
    return next(
        (step.line for step in _replay(call.on_symbols) if any(map(holds_nan, step.values.values()))), None
    )


def line_of_difference(call: TracedCall, difference: Difference) -> Line | None:
    """The first line after which the runs on symbols and on numbers hold other values, or part ways."""
    on_symbols = _replay(call.on_symbols)
    on_numbers = _replay(lambda: difference.run(difference.point))
    fork = None
    for symbolic, numeric in zip(on_symbols, on_numbers, strict=False):
        if symbolic.line != numeric.line:
            break
        fork = symbolic.line
        for name in symbolic.values.keys() & numeric.values.keys():
            if _differ(symbolic.values[name], numeric.values[name], call.inputs, difference.point):
                return fork
    return fork


def holds_nan(expression: Symbolic) -> bool:
    graph = ca.Function("graph", ca.symvar(expression), [expression])
    return any(
        graph.instruction_id(k) == ca.OP_CONST and np.isnan(graph.instruction_constant(k))
        for k in range(graph.n_instructions())
    )


def _differ(symbolic: Symbolic, numeric: Symbolic, inputs: Symbolic, point: Array) -> bool:
    try:
        a = ca.Function("value", [inputs], [symbolic])(point).full()
        b = ca.evalf(numeric).full()
    except RuntimeError:
        return True  # a symbol from another call
    return a.shape != b.shape or bool((np.abs(a - b) > TOLERANCE * np.abs(b).max(initial=0)).any())


def _replay(run: Callable[[], Any]) -> list[_Step]:
    """Run the function again, and note the numerical variables after each of the user's lines."""
    steps: list[_Step] = []
    running: dict[FrameType, Line] = {}

    def watch(frame: FrameType, event: str, returned: Any) -> Any:
        if not _is_users(frame) or len(steps) >= _MOST_STEPS:
            return None
        if frame in running and event in ("line", "return"):
            values = {}
            for name, value in [*frame.f_locals.items(), ("return", returned)]:
                with suppress(TypeError, RuntimeError):  # not numbers
                    if np.prod(getattr(value, "shape", 1)) <= 1000:
                        values[name] = as_column(value)
            steps.append(_Step(running.pop(frame), values))
        if event == "line":
            running[frame] = _line(frame)
        return watch

    debugger = sys.gettrace()
    sys.settrace(watch)
    try:
        with suppress(Exception):
            run()
    finally:
        sys.settrace(debugger)
    return steps
