"""Small plants with laws that are given by hand, so that nothing here depends on the derivation."""

from dataclasses import replace

import numpy as np
from scipy.integrate import odeint

from safe_rl_gym.backups.backup import Kind, build_laws
from safe_rl_gym.backups.design import Linearised
from safe_rl_gym.backups.stopping import Stop, find_parked, parking_backup, settling_backup, stops
from safe_rl_gym.plant.bounds import Bounds
from safe_rl_gym.plant.declaring import declare
from safe_rl_gym.plant.plant import Plant
from tests.certificate.plain import unpack

BETA = 3.0


def make_plant(equations, limits, force, dt=None, parameters=None, low=None, drifting=(), **options):
    """With symmetric limits, unless `low` is given. The equations are differential if there is a `dt`, else a step."""
    limits, force = np.array(limits, float), np.array(force, float)
    options = {"model_error": 0.0} | options
    states = -limits if low is None else low, limits
    declared = declare(equations, bool(dt), dt or 1, parameters, states, (-force, force), options)
    goal, drifting = np.r_[0, np.full(len(limits) - 1, np.nan)], np.isin(range(len(limits)), drifting)
    return Plant(declared, goal, np.random.default_rng(0), drifting)


def make_bounds(plant, stride=1, parked=None, creeping=None):
    parked = np.zeros(plant.n, bool) if parked is None else parked
    return Bounds(plant, plant.clock(stride), parked, np.random.default_rng(0), creeping=creeping)


class Bench:
    """A plant under u = clip(gain @ x + offset), or under its own backup if there is no gain.

    With a rate limit, the gain may be followed by a lag. `doubt` and `bias` are the certificate's.
    """

    def __init__(
        self,
        equations,
        limits,
        force,
        gain,
        *,
        stride=1,
        parks=False,
        probed=False,
        doubt=None,
        bias=0,
        **options,
    ):
        self.equations, self.gain, self.constraints = equations, gain, options.get("constraints")
        self.plant = plant = make_plant(equations, limits, force, **options)
        self.declared, n = plant.declared, plant.n
        home = Linearised(make_bounds(plant, stride), plant.anchor)
        stop = next(stops(home))
        if gain is not None:
            scaled = np.array(gain) * plant.scale[: len(gain[0])] / plant.scale[n:, None]
            stop = Stop(Kind.BRAKE, scaled, np.zeros(plant.m))
        if parks:
            braked, parked, creeping = max(find_parked(plant, stop), key=lambda each: each.braked.sum())
            home = Linearised(make_bounds(plant, stride, parked, creeping), plant.anchor)
            self.backup = parking_backup(home, stop, braked, 0)
        else:
            self.backup = settling_backup([home], stop, 0) or home.backup(stop.kind, 0, stop.gain, 10)
            self.backup = replace(self.backup, horizon=min(self.backup.horizon, 40))
        self.bounds, self.sensors = home.bounds, options.get("sensors")
        self.doubt, self.bias = self.bounds.reading if doubt is None else np.array(doubt), np.zeros(n) + bias
        self.model, self.law = unpack(self.bounds.build(probed)), unpack(build_laws([self.backup]))

    def certificate(self, code, first_try=0):
        """With each range covered whole, in every lane."""
        certificate = unpack(
            code.rollout.Certificate.new(first_try=first_try, doubt=self.doubt, bias=self.bias)
        )
        certificate.tick.size = self.law.size
        code.plants.lay_out(self.model, self.plant.declared_box, certificate.plants, False)
        return certificate

    def options(self, code, zonotopes=True):
        limits = [self.declared.action_low, self.declared.action_high]
        options = unpack(code.plan.Options.new(zonotopes=zonotopes, limits=limits, beta=BETA))
        code.plan.open_window(self.model, np.full(self.plant.m, np.nan), options)
        return options

    def plan(self, code, inputs):
        return unpack(code.plan.Plan.new(steps=len(inputs) - 1, inputs=np.reshape(inputs, (len(inputs), -1))))

    def certifies(self, code, state, inputs, first_try=0, zonotopes=True):
        options, certificate = self.options(code, zonotopes), self.certificate(code, first_try)
        plan, state = self.plan(code, inputs), np.array(state, float)
        return code.rollout.certify(self.model, self.law, options, plan, state, certificate)

    def depart(self, code, reading, commitment, prediction):
        box, reading = self.plant.declared_box, np.array(reading, float)
        code.commitment.depart(self.model, box, reading, self.bounds.reading, commitment, prediction)

    def arrive(self, code, reading, commitment, prediction):
        given, reading = (self.model, self.law, self.options(code)), np.array(reading, float)
        code.commitment.arrive(
            *given, reading, self.bounds.reading, reading, commitment, prediction.flow, np.zeros(len(reading))
        )

    def tail_is_shown(self, code, certificate, offset, patience):
        """On the box that the certificate's tail holds."""
        given = self.model, self.law
        parts = certificate.plants, certificate.tube, certificate.tick, certificate.tail
        if not code.tail_box.enclose_box(*given, np.array([offset]), *parts):
            return False
        if self.law.size > self.plant.n:
            code.memory.close_loop(*given, self.bias, BETA, certificate.tick)
        return code.tail.stays_safe(*given, *parts, patience, certificate.alarm) == code.tail.SHOWN

    def action(self, reading, offset=0.0):
        wanted = self.gain @ np.array(reading) if self.gain else self.declared.backup(reading).full().ravel()
        return np.clip(wanted + offset, self.declared.action_low, self.declared.action_high)

    def step(self, state, action, values=()):
        """The true next state, from the equations as the user wrote them."""
        p = dict(zip(self.declared.parameter_names, values, strict=True))
        if not self.declared.continuous:
            return np.array(self.equations(state, action, p), float)
        times = [0, self.declared.dt]
        return odeint(lambda x, _: self.equations(x, action, p), state, times, rtol=1e-10, atol=1e-12)[-1]


def edge(accepts, low, high, halvings=9):
    """The largest value that is accepted, by bisection."""
    if not accepts(low):
        raise LookupError("the search must start from a value that is accepted")
    for _ in range(halvings):
        middle = (low + high) / 2
        low, high = (middle, high) if accepts(middle) else (low, middle)
    return low


def corners(rng, size):
    """In [-1, 1], mostly at an end."""
    return np.clip(rng.uniform(-3, 3, size), -1, 1)
