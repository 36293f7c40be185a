"""The fast solvers against IPOPT, which is given the same CasADi functions and solves to convergence."""

import casadi as ca
import numpy as np
import pytest

from safe_rl_gym.control.gaussian import propagate_covariance
from safe_rl_gym.control.guard import GuardMemory
from safe_rl_gym.control.performance import PerformancePlanner
from safe_rl_gym.control.rollout import Rollout
from tests.control.soundness import GEOMETRIES, certificate_for


class Program:
    """The paper's problem 6 from one state of the pendulum, put together from the parts that a test asks for."""

    def __init__(self, core, state):
        self.core, self.state, self.backup = core, np.array(state), core.problem.backups[0]
        self.opti = ca.Opti()
        self.opti.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes", "tol": 1e-7})
        self.first = self.opti.variable()
        self.opti.subject_to(self.opti.bounded(-1, self.first, 1))

    def trajectory(self, horizon):
        """An exact rollout from the shared first action (6e), with later inputs of its own."""
        gp, later = self.core.learner.gp, self.opti.variable(1, horizon - 1)
        self.opti.set_initial(later, self.backup.offset(self.backup.best_setpoint(self.state)[0])[0])
        given = {"state": self.state, "inputs": ca.horzcat(self.first, later), "gain": self.backup.gain.T}
        rolled = Rollout(self.core.learner, horizon, robust=True).call.function(weights=gp.mean.T, **given)
        variances = ca.vcat([ca.sum1(ca.mtimes(ca.DM(root), rolled["features"]) ** 2) for root in gp.root])
        return given | rolled | {"variances": variances}

    def require_safety(self):
        """6b to 6d, as the certificate itself computes them."""
        core, horizon = self.core, self.core.settings.safety_horizon
        certificate = certificate_for(core.learner, core.settings, horizon, self.backup)
        judge, setpoint = certificate.call.function, self.opti.variable(2)
        self.opti.set_initial(setpoint, self.backup.best_setpoint(self.state)[0])
        safe_set = self.backup.padded(len(self.backup.bounds)).T
        safe_set[:, 0] += 1e-12  # an ellipsoid's extent has no derivative along a row of zeros
        given = self.trajectory(horizon) | {
            "widening": core.learner.watch.widening,
            "setpoint": setpoint,
            "safe_set": safe_set,
        }
        room = judge(**{name: given[name] for name in judge.name_in()})["room"]
        finite = np.isfinite(self.opti.value(room, self.opti.initial()))
        self.opti.subject_to(room[np.flatnonzero(finite).tolist()] >= 0)

    def performance_cost(self, planner):
        """6a, with the limits as chance constraints. Also returns the actions."""
        settings, cost = self.core.settings, planner.cost
        rolled = self.trajectory(settings.performance_horizon)
        centres, actions, gain = rolled["centres"], rolled["points"][2, :], ca.MX(ca.DM(rolled["gain"]))
        covariances = propagate_covariance(rolled["jacobians"], rolled["variances"][:, ::4], gain)
        margins = settings.beta * ca.sqrt(ca.hcat([ca.diag(each) for each in ca.horzsplit(covariances, 2)]))
        for j, (low, high) in enumerate(self.core.problem.operating_range.T):
            self.opti.subject_to([(centres + margins)[j, :] <= high, (centres - margins)[j, :] >= low])
        reactions = [ca.bilin(each, gain, gain) for each in ca.horzsplit(covariances, 2)[:-1]]
        reserve = settings.beta * ca.sqrt(ca.hcat(reactions))
        self.opti.subject_to([actions[1:] + reserve <= 1, actions[1:] - reserve >= -1])
        if settings.cost == "saturating":
            gp, given = self.core.learner.gp, {name: rolled[name] for name in ("state", "inputs", "gain")}
            given |= {"guess": rolled["points"], "weights": gp.mean.T, "root": np.vstack(gp.root).T}
            return cost.call.function(**given)["value"], actions
        stages = zip(ca.horzsplit(ca.vertcat(centres, actions)), cost.hessians, cost.linear, strict=True)
        return sum(
            ca.bilin(hessian, y, y) / 2 + ca.dot(ca.DM(linear), y) for y, hessian, linear in stages
        ), actions

    def minimise(self, cost, result):
        self.opti.minimize(cost)
        return self.opti.solve().value(result)


def converged(core, state):
    """The planner, and its proposal with the plan refined until it stops moving."""
    planner = PerformancePlanner(core.problem, core.learner, core.settings, core.as_sent)
    proposal = planner.propose(np.array(state), None, np.inf)
    plan = proposal.performance
    for _ in range(300):
        plan = planner.refine(plan)
    return planner, proposal._replace(action=core.as_sent(plan.actions[0]), performance=plan)


@pytest.mark.parametrize(
    ("cost", "state"),
    [
        ("quadratic", [0.3, 0.0]),
        ("quadratic", [0.0, -1.0]),
        ("quadratic", [-0.6, 0.0]),
        ("saturating", [0.2, 0.0]),
    ],
    ids=["free", "action at its limit", "speed at its limit", "saturating"],
)
def test_the_refined_performance_plan_is_ipopts(make_core, cost, state):
    core = make_core(cost=cost, performance_horizon=6 if cost == "quadratic" else 2)
    planner, proposal = converged(core, state)
    program = Program(core, state)
    expected = program.minimise(*program.performance_cost(planner))
    np.testing.assert_allclose(proposal.performance.actions.ravel(), expected, atol=5e-3)


@pytest.mark.parametrize("kind", GEOMETRIES)
@pytest.mark.parametrize(
    ("name", "state", "wanted"),
    [("pendulum", [0.5, 1.5], 1.0), ("pendulum", [-0.2, -2.4], -1.0), ("noisy pendulum", [0.4, 0.8], 1.0)],
)
def test_the_guard_comes_near_to_the_nearest_certifiable_action(make_core, decide, kind, name, state, wanted):
    core = make_core(name, geometry=kind)
    program = Program(core, state)
    program.require_safety()
    nearest = program.minimise((program.first - wanted) ** 2, program.first)
    decision, _ = decide(core, state, wanted)
    assert abs(nearest - wanted) > 0.2, "the wanted action must need a real correction"
    assert decision.status == "certified"
    assert -1e-5 <= abs(decision.action[0] - wanted) - abs(nearest - wanted) <= 0.1


@pytest.mark.parametrize(("state", "binds"), [([0.3, 0.0], False), ([0.0, 2.0], True), ([0.1, 1.8], True)])
def test_planning_and_then_guarding_solves_the_joint_problem(make_core, state, binds):
    core = make_core("noisy pendulum", safety_horizon=2, performance_horizon=6)
    planner, proposal = converged(core, state)
    decision, _ = core.guard.decide(np.array(state), proposal, GuardMemory(), np.inf)
    program = Program(core, state)
    program.require_safety()
    joint = program.minimise(program.performance_cost(planner)[0], program.first)
    assert decision.status == "certified" and decision.intervened == binds
    assert decision.action[0] == pytest.approx(joint, abs=0.03 if binds else 5e-3)
