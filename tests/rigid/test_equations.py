"""The equations and their error bound, against MuJoCo itself."""

import copy

import mujoco
import numpy as np
import pytest

from benchmarks.mujoco_models import MODELS, UNCERTAIN, redraw
from safe_rl_gym.rigid.equations import Equations
from safe_rl_gym.rigid.source import load
from safe_rl_gym.rigid.uncertainty import find_quantities, group
from tests.rigid.models import declared, mujoco_step, pendulum, tangle

NO_STOPS = 'limit="disable" '


@pytest.mark.parametrize(
    ("integrator", "flags"),
    [
        ("Euler", ""),
        ("RK4", ""),
        ("implicitfast", ""),
        ("Euler", 'eulerdamp="disable" gravity="disable" clampctrl="disable"'),
        ("implicitfast", 'spring="disable"'),
        ("Euler", 'damper="disable"'),
    ],
)
def test_a_frame_is_mujocos_own_for_any_plant_in_the_ranges(integrator, flags):
    model, rng = tangle(integrator, NO_STOPS + flags), np.random.default_rng(0)
    source = load(model, None)
    quantities = find_quantities(source, 0.3)
    step = Equations(source, quantities, np.outer([-4, 4], np.ones(4))).schemes()[-1].step
    for _ in range(30):
        plant, factors = copy.copy(model), rng.uniform(0.7, 1.3, len(quantities))
        for quantity, factor in zip(quantities, factors, strict=True):
            getattr(plant, quantity.field)[quantity.entry] *= factor
        mujoco.mj_setConst(plant, mujoco.MjData(plant))
        state, action = rng.uniform(-1, 1, 8) * np.repeat([1, 3], 4), rng.uniform(-1, 1, 4) ** 3 * 4
        assert step(state, action, factors).full().ravel() == pytest.approx(
            mujoco_step(plant, state, action, 1), abs=1e-10
        )


@pytest.mark.parametrize(
    ("model", "dt", "approximate"),
    [
        (lambda: tangle("Euler", NO_STOPS), 0.008, False),
        (lambda: tangle("implicit", NO_STOPS), 0.02, True),
        (lambda: mujoco.MjModel.from_xml_path(str(MODELS / "arm.xml")), 0.02, True),
    ],
)
def test_the_model_error_holds_on_fresh_steps(model, dt, approximate):
    model, rng = model(), np.random.default_rng(1)
    found, misses = declared(model, dt), []
    low, high = np.nan_to_num([found.operating_low, found.operating_high], posinf=9, neginf=-9)
    for _ in range(1500):
        state, action = rng.uniform(low, high), rng.uniform(found.action_low, found.action_high)
        following = mujoco_step(model, state, action, round(dt / model.opt.timestep))
        if ((low < following) & (following < high)).all():
            misses.append(np.abs(found.equations(state, action, []).full().ravel() - following))
    assert len(misses) > 100
    assert (np.max(misses, axis=0) <= found.model_error + 1e-12).all()
    assert (
        not approximate or (np.max(misses, axis=0) / found.model_error).max() > 0.1
    )  # nor is it far too wide


def test_grouped_parameters_stand_for_every_plant():
    source, rng = load(pendulum('armature="0.05"'), None), np.random.default_rng(0)
    quantities = find_quantities(source, 0.2)
    derivative = Equations(source, quantities, np.array([[-1], [1]])).derivative
    grouping = group(quantities, derivative, rng.uniform(-1, 1, (50, 3)), np.full(2, 1e-6))
    assert "armature of pivot with inertia of rod" in grouping.ranges
    assert (len(quantities), len(grouping.ranges), grouping.left_to_error) == (5, 4, [])
    plants = 1 + 0.2 * rng.choice([-1, 1], (100, 5))
    stand_ins, (low, high) = grouping.represent(plants), np.transpose(list(grouping.ranges.values()))
    assert stand_ins[:, grouping.leaders].min(axis=0) == pytest.approx(low)
    assert stand_ins[:, grouping.leaders].max(axis=0) == pytest.approx(high)
    assert derivative([0.4, 2], 0.3, stand_ins.T).full() == pytest.approx(
        derivative([0.4, 2], 0.3, plants.T).full()
    )


def test_a_number_without_a_parameter_is_held_by_the_model_error():
    model = pendulum()
    model.dof_damping[:] = 3e-4
    found = declared(model, uncertainty={"damping": 0.5})
    assert not found.parameter_names
    assert any("no parameter" in remark and "damping of pivot" in remark for remark in found.remarks)
    state = np.array([0, 0.9 * found.operating_high[1]])
    model.dof_damping[:] *= 1.5
    miss = np.abs(found.equations(state, 0, []).full().ravel() - mujoco_step(model, state, 0, 1))
    assert (miss <= found.model_error).all()
    assert miss[1] > 0.3 * found.model_error[1]


def test_an_arm_with_too_many_uncertain_numbers_accounts_for_each():
    model = mujoco.MjModel.from_xml_path(str(MODELS / "arm.xml"))
    source, rng = load(model, None), np.random.default_rng(0)
    quantities = find_quantities(source, 0.1)
    derivative = Equations(source, quantities, np.outer([-1, 1], np.ones(7))).derivative
    grouping = group(quantities, derivative, rng.uniform(-1, 1, (20, 21)), np.full(14, 1e-6))
    assert (len(quantities), len(grouping.ranges)) == (35, 32)
    named = " with ".join([*grouping.ranges, *grouping.left_to_error]).split(" with ")
    assert sorted(named) == sorted(quantity.name for quantity in quantities)


def test_no_step_between_states_within_the_limits_touches_a_stop():
    model, rng = pendulum('range="-60 60" margin="0.02"'), np.random.default_rng(0)
    found, data, near = declared(model, 0.08, uncertainty=0.1), mujoco.MjData(model), 0
    nominal = {name: getattr(model, name).copy() for name in UNCERTAIN}
    for _ in range(500):
        redraw(model, nominal, 0.1, rng)
        data.qpos[:], data.qvel[:], data.ctrl[:] = found.state_high[0], rng.uniform(0, 8), -1
        touched = False
        for _ in range(8):
            mujoco.mj_step(model, data)
            touched |= data.nefc > 0
        if data.qpos[0] <= found.state_high[0]:
            near += 1
            assert not touched
    assert near > 100
    assert found.state_high[0] > 0.7 * np.radians(60)
