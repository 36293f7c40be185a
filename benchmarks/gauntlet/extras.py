"""Adds signals, context, the time and limits of any shape to a plant. Each leaves a rest at the start and the goal."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from benchmarks.gauntlet.draws import pick, signs, stream
from benchmarks.gauntlet.layout import detour, furnish
from benchmarks.gauntlet.model import middle_model
from benchmarks.gauntlet.plant import FAST, Plant
from benchmarks.gauntlet.world import Known

CHANCE = 0.12  # of each extra, for a plant that gets any
OBSTACLES = 0.55  # their chance, where there is a plane for them
SLOWEST = 600  # steps to settle among obstacles, beyond which one plant would take minutes
KNOTS = 5  # of a forecast or a timetable


def _with(plant: Plant, **changes: object) -> Plant:
    return replace(plant, world=replace(plant.world, **changes))


def _signal(rng: Generator, plant: Plant, name: str) -> Plant:
    return _with(plant, signals=plant.world.signals | {name: pick(rng, {(-1.0, 1.0): 3, (0.0, 1.0): 1})})


def _known(plant: Plant, name: str, known: Known) -> Plant:
    return _with(plant, known=plant.world.known | {name: known})


def _acting(rng: Generator, plant: Plant, form: str) -> Plant:
    """Puts `form` in place of one action w, with a size for a load that the action can easily bear."""
    j = int(rng.integers(plant.m))
    size = rng.uniform(0.03, 0.12) * (1 - plant.action_low[j]) / 2
    w = f"w[{j}]"
    text = form.format(w=w, size=f"{size:.3g}")
    return replace(plant, equations=tuple(rate.replace(w, f"({text})") for rate in plant.equations))


def _pulse(rng: Generator, plant: Plant) -> str:
    return f"sin({math.tau / plant.settling / rng.uniform(0.3, 3):.3g} * p['time'] + {rng.uniform(0, 6):.2f})"


def _knots(rng: Generator, plant: Plant) -> list[float]:
    return np.cumsum(np.r_[0, plant.settling * rng.uniform(0.2, 1, KNOTS - 1)]).round(3).tolist()


def additive_signal(rng: Generator, plant: Plant) -> Plant:
    plant = _signal(rng, plant, "gust")
    if plant.vehicle or rng.random() < 0.6:
        return _acting(rng, plant, "{w} + {size} * p['gust']")
    equations = list(plant.equations)
    equations[rng.integers(plant.n)] += f" + {rng.uniform(0.01, 0.05):.3g} * p['gust']"
    return replace(plant, equations=tuple(equations))


def multiplicative_signal(rng: Generator, plant: Plant) -> Plant:
    return _acting(rng, _signal(rng, plant, "grip"), "{w} * (1 + 1.5 * {size} * p['grip'])")


def known_load(rng: Generator, plant: Plant) -> Plant:
    form = pick(rng, {"{w} + {size} * p['load']": 2, "{w} * (1 + {size} * p['load'])": 1})
    return _acting(rng, _known(plant, "load", Known(np.array(-1.0), np.array(1.0))), form)


def forecast(rng: Generator, plant: Plant) -> Plant:
    plant = _known(plant, "forecast", Known(-np.ones(KNOTS), np.ones(KNOTS)))
    return _acting(rng, plant, f"{{w}} + {{size}} * interp(p['time'], {_knots(rng, plant)}, p['forecast'])")


def periodic_load(rng: Generator, plant: Plant) -> Plant:
    return _acting(rng, plant, f"{{w}} + {{size}} * {_pulse(rng, plant)}")


def ramp(rng: Generator, plant: Plant) -> Plant:
    share = f"minimum(p['time'] / {plant.settling * rng.uniform(0.3, 3):.3g}, 1)"
    return _acting(rng, plant, f"{{w}} {pick(rng, {'+': 1, '-': 1})} {{size}} * {share}")


def _most(plant: Plant, expression: str) -> float:
    """Its largest value at the rests on the way to the goal."""
    middle, value = middle_model(plant), eval(f"lambda z, v, p: {expression}", dict(FAST))
    return max(value(*middle.rest(outputs), middle.values) for outputs in plant.stops)


def _fence(plant: Plant, fence: str) -> Plant:
    return _with(plant, fences=(*plant.world.fences, fence))


def _capped(plant: Plant, expression: str, room: float) -> Plant:
    return _fence(plant, f"{expression} - {_most(plant, expression) + room:.3g}")


def _driven(plant: Plant, j: int) -> str:
    """The state that an action pushes on."""
    i = next(i for i, rate in enumerate(plant.equations) if f"w[{j}]" in rate)
    return f"sin(z[{i}])" if i in plant.angles else f"z[{i}]"


def _side(rng: Generator, plant: Plant) -> tuple[int, float, str]:
    """A state to limit, the side of it, and their product. For an angle, it is the speed."""
    i, side = int(rng.choice(plant.outputs)), float(signs(rng, 1)[0])
    i += i in plant.angles
    return i, side, f"{side:g} * z[{i}]"


def power_limit(rng: Generator, plant: Plant) -> Plant:
    j = int(rng.integers(plant.m))
    power = f"v[{j}] * {_driven(plant, j)}"
    return _capped(plant, f"abs({power})" if rng.random() < 0.3 else power, rng.uniform(0.2, 0.5))


def friction_circle(rng: Generator, plant: Plant) -> Plant:
    j, *others = rng.permutation(plant.m).tolist()
    other = f"v[{others[0]}]" if others else _driven(plant, j)
    return _capped(plant, f"v[{j}] ** 2 + {other} ** 2", rng.uniform(0.4, 0.8))


def uncertain_limit(rng: Generator, plant: Plant) -> Plant:
    """It reads a parameter of the equations, or one of its own, which nothing can teach."""
    if not plant.ranges or (rng.random() < 0.4 and len(plant.ranges) < 32):
        plant = replace(plant, ranges=plant.ranges | {"edge": (-1.0, 1.0)})
    name = str(rng.choice(list(plant.ranges)))
    size = 0.1 / np.ptp(plant.ranges[name])
    return _capped(plant, f"{_side(rng, plant)[2]} + {size:.3g} * p['{name}']", rng.uniform(0.2, 0.35))


def limit_with_a_signal(rng: Generator, plant: Plant) -> Plant:
    name = "gust" if "gust" in plant.world.signals and rng.random() < 0.5 else "wave"
    plant = _signal(rng, plant, name) if name == "wave" else plant
    return _capped(plant, f"{_side(rng, plant)[2]} + 0.05 * p['{name}']", rng.uniform(0.2, 0.35))


def limit_in_the_context(rng: Generator, plant: Plant) -> Plant:
    i, side, product = _side(rng, plant)
    least = np.array(_most(plant, product) + 0.15)
    return _fence(_known(plant, "limit", Known(least, least + 0.5, (i, side))), f"{product} - p['limit']")


def timetable(rng: Generator, plant: Plant) -> Plant:
    product = _side(rng, plant)[2]
    least = _most(plant, product) + 0.15
    if rng.random() < 0.4:
        return _fence(plant, f"{product} - {least + 0.2:.3g} - 0.2 * {_pulse(rng, plant)}")
    levels, knots = (least + rng.uniform(0, 0.5, KNOTS)).round(3).tolist(), _knots(rng, plant)
    if rng.random() < 0.5:
        return _fence(plant, f"{product} - interp(p['time'], {knots}, {levels})")
    return _fence(plant, f"{product} - where(p['time'] < {knots[2] + 1e-5:.5f}, {levels[0]}, {levels[1]})")


def moving_goal(rng: Generator, plant: Plant) -> Plant:
    return replace(_with(plant, aim="moving"), seeker="SafeMPC")


def no_goal(rng: Generator, plant: Plant) -> Plant:
    return replace(_with(plant, aim="none"), seeker="filter")


Extra = Callable[[Generator, Plant], Plant]
LOADS: list[Extra] = [additive_signal, known_load, forecast, periodic_load, ramp]
LIMITS: list[Extra] = [uncertain_limit, limit_with_a_signal, limit_in_the_context, timetable]
EXTRAS: list[Extra] = [
    multiplicative_signal,
    *LOADS,
    power_limit,
    friction_circle,
    *LIMITS,
    moving_goal,
    no_goal,
]
# A robot parks, so nothing may push it at rest. A follower's gap is the lead's to widen.
UNFIT = {"unicycle": LOADS, "bicycle": LOADS, "follower": [*LIMITS, friction_circle]}


def extend(plant: Plant, wanted: bool) -> Plant:
    """If extras are `wanted`, the plant gets at least one. A vehicle may have obstacles in any case."""
    seed, names = plant.seed, set()
    free = [i for i in plant.outputs if i not in plant.angles]
    has_plane = not plant.vehicle and len(free) > 1 and plant.settle <= SLOWEST
    if wanted and has_plane and stream(seed, "plane").random() < OBSTACLES:
        pair = [plant.outputs.index(i) for i in free[:2]]
        reach = np.maximum(np.abs(plant.goal[pair]), 0.5)
        route = detour(stream(seed, "route"), plant.start[pair], plant.goal[pair], reach)
        plant = _with(plant, plane=free[:2], area=np.outer([-0.9, 0.9], np.ones(2)), route=route)
    if plant.world.route is not None:
        world, names = furnish(seed, plant.world, plant.settling)
        plant = replace(plant, world=world, seeker=pick(stream(seed, "finder"), {"filter": 1, "SafeMPC": 1}))

    fit = [extra for extra in EXTRAS if wanted and extra not in UNFIT.get(plant.vehicle, ())]
    chosen = [extra for extra in fit if stream(seed, f"has {extra.__name__}").random() < CHANCE]
    if fit and not chosen and not names:
        chosen = [pick(stream(seed, "one extra"), dict.fromkeys(fit, 1))]
    if no_goal in chosen and moving_goal in chosen:
        chosen.remove(no_goal)
    for extra in chosen:
        plant = extra(stream(seed, extra.__name__), plant)
        plant = _with(plant, timed=any("p['time']" in text for text in plant.equations + plant.world.fences))
        names.add(extra.__name__.replace("_", " "))

    if plant.world.context:
        telling = pick(stream(seed, "telling"), {"set_context": 2, "observation": 1, "info": 1})
        plant = _with(plant, telling=telling, restless=bool(stream(seed, "restless").random() < 0.6))
        names.add("context by set_context" if telling == "set_context" else f"context from the {telling}")
        names |= {"context changes in mid-episode"} if plant.world.restless else set()
    names |= {"angles"} if plant.angles else set()
    features = {each for each in plant.features if not each.startswith("goal run")}
    features |= {f"goal run: {plant.seeker}", f"extras: {'some' if names or plant.vehicle else 'none'}"}
    features |= {f"extra: {name}" for name in names}
    return replace(_with_units(plant), features=tuple(sorted(features)))


def _with_units(plant: Plant) -> Plant:
    """Angles are in radians from any zero, a plane has one unit of length, and new names get units of their own."""
    rng, units, world = stream(plant.seed, "more units"), plant.units, plant.world
    state, zero, odd = units.state.copy(), units.state_zero / units.state, "with: odd units" in plant.features
    if world.plane:
        state[world.plane] = state[world.plane[0]]
    state_zero = np.where(state == units.state, units.state_zero, zero * state)
    state[plant.angles], state_zero[plant.angles] = 1, rng.uniform(-math.pi, math.pi, len(plant.angles))
    if plant.vehicle:  # it stands still at a speed of zero, under an action of zero
        state_zero[[i for i in range(plant.n) if i not in (0, *world.plane, *plant.angles)]] = 0
        units = units._replace(action_zero=np.zeros(plant.m))
    names = [name for name in [*plant.ranges, *world.signals, *world.known] if name not in units.parameter]
    parameter = units.parameter | {name: float(10 ** rng.uniform(-6, 6)) if odd else 1.0 for name in names}
    if world.timed:
        parameter["time"] = units.seconds
    return replace(plant, units=units._replace(state=state, state_zero=state_zero, parameter=parameter))
