"""What `Problem.from_mujoco` refuses, and how it names the cause."""

import subprocess
import sys

import gymnasium as gym
import mujoco
import numpy as np
import pytest

from safe_rl_gym import Problem, ProblemError
from safe_rl_gym.rigid.contacts import find_pairs
from safe_rl_gym.rigid.source import load
from tests.rigid.models import declared, pendulum

WALL = '<geom name="wall" type="box" pos="-0.45 0 0.7" size="0.05 1 1"/>'
GHOST = '<geom size="0.1" contype="0" conaffinity="0"/>'


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"world": WALL}, "contact can occur.*'wall'.*'shaft'"),
        ({"world": '<geom name="pin" pos="0.3 0.02095 0.7" size="0.001"/>'}, "contact can occur.*'pin'"),
        ({"world": '<body mocap="true" pos="5 0 0"><geom name="hand" size="0.1"/></body>'}, "'hand'.*mocap"),
        ({"world": f'<body><freejoint name="loose"/>{GHOST}</body>'}, "free joint 'loose'"),
        ({"body": f'<body><joint name="hip" type="ball"/>{GHOST}</body>'}, "ball joint 'hip'"),
        (
            {"rest": '<tendon><fixed name="cord"><joint joint="pivot" coef="1"/></fixed></tendon>'},
            "tendon 'cord'",
        ),
        ({"rest": '<equality><joint name="lock" joint1="pivot"/></equality>'}, "equality constraint 'lock'"),
        ({"joint": 'frictionloss="0.1"'}, "'pivot' has friction loss"),
        ({"option": 'viscosity="0.1"'}, "fluid forces"),
        ({"actuator": '<general name="lag" joint="pivot" dyntype="filter"/>'}, "'lag' has dynamics"),
        ({"actuator": '<damper name="brake" joint="pivot" kv="1" ctrlrange="0 1"/>'}, "'brake' has a gain"),
        ({"actuator": '<motor name="jet" site="end"/>'}, "'jet' acts on no joint"),
        ({"actuator": '<motor name="bare" joint="pivot"/>'}, "'bare' has no ctrlrange"),
        ({"actuator": ""}, "no actuator"),
    ],
)
def test_what_cannot_be_modelled_is_refused_by_name(parts, message):
    with pytest.raises(ProblemError, match=message):
        Problem.from_mujoco(pendulum(**parts))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"dt": 0.025}, "multiple of the model's timestep, 0.01"),
        ({"dt": 0.001}, "multiple of the model's timestep"),
        ({"dt": "fast"}, "positive number"),
        ({"uncertainty": 10}, "share from 0 to below 1"),
        ({"uncertainty": np.nan}, "share from 0 to below 1"),
        ({"uncertainty": {"length": 0.1}}, "'length', and the kinds are mass"),
        ({"state_limits": {"elbow": (0, 1)}}, "'elbow', and the states are pivot, pivot speed"),
        ({"state_limits": ([-1], [1])}, "1 entries, but there are 2 states"),
        ({"state_limits": {"pivot": (2, 3)}}, "no room is left for pivot"),
        ({"action_limits": ([-1, -1], [1, 1])}, "each of the 1 actuators"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(keywords, message):
    with pytest.raises(ProblemError, match=message):
        Problem.from_mujoco(pendulum(), **keywords)


def test_bad_sources_are_refused(tmp_path):
    for source, message in [
        (tmp_path / "missing.xml", "cannot load .*missing.xml"),
        ("<mujoco/>", "from_xml_string"),
        (gym.make("Pendulum-v1"), "no MuJoCo environment"),
        (gym.wrappers.NormalizeObservation(gym.make("InvertedPendulum-v5")), "NormalizeObservation changes"),
    ]:
        with pytest.raises(ProblemError, match=message):
            Problem.from_mujoco(source)
    with pytest.raises(ProblemError, match=r"steps by 0\.04"):
        Problem.from_mujoco(gym.make("InvertedPendulum-v5"), dt=0.02)
    with pytest.raises(TypeError, match="an MjModel or a path"):
        Problem.from_mujoco(3)


def test_a_contact_beyond_the_limits_is_allowed_and_reported():
    found = declared(pendulum(world=WALL), state_limits={"pivot": (-1, 0.7)})
    assert found.state_high[0] == 0.7
    assert any("no contact" in remark for remark in found.remarks)


def test_the_pairs_that_are_searched_are_those_that_mujoco_tests():
    def body(name, inner="", mask=""):
        return f'<body name="{name}"><joint name="{name}"/><geom size="0.1" {mask}/>{inner}</body>'

    masked = body("d", mask='contype="2" conaffinity="2"') + body("e", mask='contype="2" conaffinity="0"')
    bodies = body("a", body("b", body("c") + masked + body("f")) + '<body><geom size="0.1"/></body>')
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco><worldbody><geom name="ball" size="0.1"/>{bodies}</worldbody>
        <contact><exclude body1="f" body2="c"/></contact><actuator><motor joint="a"/></actuator></mujoco>""")
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    assert data.ncon > 5
    assert set(find_pairs(load(model, None))) == {tuple(sorted(pair)) for pair in data.contact.geom.tolist()}


def test_without_mujoco_the_error_names_the_extra():
    code = "import sys; sys.modules['mujoco'] = None; from safe_rl_gym import Problem; Problem.from_mujoco('a.xml')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install "safe-rl-gym[mujoco]"' in result.stderr
