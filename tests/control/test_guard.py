"""Each stage of the fall-back, forced, and a guard whose solver lets it down."""

import numpy as np
import pytest

from safe_rl_gym import ModelMismatchWarning
from safe_rl_gym.numerics.qp import QuadraticProgram
from tests.plant.samples import inner_points, teach, true_step

START = np.array([0.1, 0.3])
LOST = np.array([0.75, 2.8])  # within the limits, and too fast to stop before one


def after(decision, **plant):
    return true_step(np.r_[decision.state, decision.action], **plant)


@pytest.fixture
def core(make_core):
    return make_core()


@pytest.fixture
def committed(core, decide):
    """A certified decision, and the memory that holds its plan."""
    decision, memory = decide(core, START, 0.25)
    assert decision.status == "certified"
    return decision, memory


def test_a_harmless_action_passes_unchanged_with_a_true_prediction(committed):
    decision, _ = committed
    low, high = decision.next_state_bounds
    assert decision.action.tolist() == [0.25] and not decision.intervened
    assert ((low <= after(decision)) & (after(decision) <= high)).all()


def test_a_corrected_action_is_certified_exactly_as_it_is_sent(core, decide):
    decision, _ = decide(core, [0.5, 1.5], 1.0)
    assert decision.status == "certified" and decision.intervened
    assert decision.action.dtype == np.float32
    assert decision.safety.points[0, 2] == float(decision.action[0]) < 1


def test_without_proposals_the_plan_runs_out_and_the_backup_brings_the_plant_to_rest(core, decide, committed):
    (decision, memory), plan, statuses = committed, committed[0].safety, []
    for t in range(1, 100):
        decision, memory = decide(core, state := after(decision), None, memory)
        feedforward = plan.points[t, 2:] - plan.gain @ plan.points[t, :2] if t < 3 else plan.offset
        np.testing.assert_allclose(decision.action, feedforward + plan.gain @ state, atol=1e-6)
        assert decision.safety is None and not core.problem.violates(state)
        statuses.append(decision.status)
    assert statuses == ["previous_plan"] * 2 + ["backup"] * 97
    assert abs(state[1]) < 1e-3
    assert decide(core, after(decision), 0.0, memory)[0].status == "certified"


def test_a_missed_deadline_ends_in_the_fall_back(core, decide, committed):
    decision, memory = committed
    assert decide(core, after(decision), 0.0, memory, deadline=-np.inf)[0].status == "previous_plan"


def test_with_no_plan_the_backup_is_engaged_from_inside_its_safe_set(core, decide):
    assert decide(core, START, None)[0].status == "backup"


@pytest.mark.parametrize("wanted", [None, 1.0])
@pytest.mark.parametrize("side", [1, -1])
def test_outside_every_safe_set_nothing_is_claimed_and_the_action_brakes(core, decide, wanted, side):
    decision, _ = decide(core, side * LOST, wanted)
    assert decision.status == "uncertified"
    assert decision.action.tolist() == [-side]


def test_a_state_beyond_a_limit_is_uncertified_even_on_its_way_back(core, decide):
    assert decide(core, [0.81, -1.0], -0.5)[0].status == "uncertified"


@pytest.mark.parametrize(
    ("shove", "status"),
    [([0.05, 0], "backup"), ([0, -0.3], "backup"), (LOST - START - [0, 0.3], "uncertified")],
)
def test_a_shove_drops_the_plan(core, decide, committed, shove, status):
    decision, memory = committed
    shoved = after(decision) + shove
    decision, _ = decide(core, shoved, None, memory)
    assert decision.status == status
    assert decision.action == decide(core, shoved, None)[0].action


def test_a_shove_under_the_backup_has_the_safe_set_tested_afresh(core, decide):
    _, memory = decide(core, START, None)
    assert decide(core, LOST, None, memory)[0].status == "uncertified"


def test_noise_at_its_bounds_does_not_drop_the_plan(make_core, decide):
    core, rng = make_core("noisy pendulum"), np.random.default_rng(0)
    bounds = np.r_[core.problem.declared.sensor_noise, core.problem.declared.disturbance]
    for _ in range(30):
        state, memory, statuses = START, None, []
        for wanted, noise in zip([0.25, *[None] * 4], bounds * rng.choice([-1, 1], (5, 3)), strict=True):
            decision, memory = decide(core, state + noise[:2], wanted, memory)
            state = true_step(np.r_[state, decision.action + noise[2]])
            statuses.append(decision.status)
        assert statuses == ["certified", "previous_plan", "previous_plan", "backup", "backup"]


def test_a_plant_outside_the_declaration_is_still_controlled_but_nothing_is_claimed(core, decide):
    with pytest.warns(ModelMismatchWarning):
        teach(core.learner, inner_points(core.problem, 100, np.random.default_rng(1)), gain=11)
    decision, _ = decide(core, [0.0, 0.0], 0.125)
    assert decision.status == "uncertified" and decision.model_mismatch
    assert decision.action.tolist() == [0.125]


@pytest.mark.parametrize(
    ("fault", "share"),
    [
        ("failure", 0),
        ("failure", 0.1),
        ("failure", 0.5),
        ("failure", 1),
        ("garbage", 0.5),
        ("garbage", 1),
        ("nan", 1),
    ],
)
def test_no_fault_of_the_solver_lets_a_reckless_policy_break_a_limit(
    make_core, decide, monkeypatch, fault, share
):
    core, rng, solve = (
        make_core(samples=0, fixed_horizon=False),
        np.random.default_rng(0),
        QuadraticProgram.solve,
    )

    def faulty(program):
        if rng.random() >= share:
            return solve(program)
        size = len(program.gradient)
        return {"failure": None, "garbage": rng.normal(size=size), "nan": np.full(size, np.nan)}[fault]

    monkeypatch.setattr(QuadraticProgram, "solve", faulty)
    state, memory, angles = START, None, []
    for step in range(300):
        decision, memory = decide(core, state, (-1.0) ** (step // 50), memory)
        state = after(decision, gravity=11, gain=14)
        core.learner.observe(np.r_[decision.state, decision.action], state, state)
        assert decision.status != "uncertified" and not core.problem.violates(state)
        angles.append(state[0])
    if share == 0:  # safe but frozen would be a failure too
        assert min(angles) < -0.6 and max(angles) > 0.6
