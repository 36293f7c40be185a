"""The environments whose surroundings change, against hand calculations."""

import gymnasium as gym
import numpy as np
import pytest

from safe_rl_gym.envs import tracking_quadrotor


def test_each_robot_episode_has_its_own_hazards_and_a_free_start_and_goal():
    env = gym.make("HazardRobot-v0")
    seen = np.array([env.reset(seed=seed)[0] for seed in range(50)])
    hazards = seen[:, 7:31].reshape(50, 8, 3)
    for place, room in [(seen[:, :2], 0.2), (seen[:, 5:7], 0.3)]:
        assert (np.linalg.norm(hazards[..., :2] - place[:, None], axis=2) > hazards[..., 2] + room).all()
    assert (
        len(np.unique(hazards)) == hazards.size
        and np.linalg.norm(seen[:, :2] - seen[:, 5:7], axis=1).min() >= 3
    )


def test_a_robot_in_a_hazard_ends_its_episode():
    env = gym.make("HazardRobot-v0").unwrapped
    env.reset(seed=0)
    env.hazards[3] = [*env.state[:2], 0.3]
    *_, terminated, _, info = env.step(np.zeros(2))
    assert terminated and env.constraint_names[info["constraint_values"].argmax()] == "outside hazard 3"


def test_the_robot_senses_its_goal_in_its_own_frame():
    env = gym.make("HazardRobot-v0").unwrapped
    env.reset(seed=0, options={"state": [1, -2, np.pi / 2, 0, 0]})
    env.target = np.array([-2.0, 2.0])
    assert env.step(np.zeros(2))[0][31:36] == pytest.approx([5, 0.8, 0.6, 4, 3])


def test_the_robots_ranges_agree_with_walking_along_each_ray():
    env, walked = gym.make("HazardRobot-v0"), np.linspace(0, 2, 2001)
    for seed in range(20):
        seen, _ = env.reset(seed=seed, options={"state": [2, 0, 0, 0, 0]} if seed == 0 else None)
        rays = np.exp(1j * (seen[2] + np.arange(16) * np.pi / 8))
        points = complex(*seen[:2]) + np.outer(rays, walked)
        blocked = np.maximum(abs(points.real), abs(points.imag)) >= 3
        for x, y, radius in seen[7:31].reshape(8, 3):
            blocked |= abs(points - complex(x, y)) <= radius
        assert seen[36:] == pytest.approx(np.where(blocked, walked, 2).min(axis=1), abs=1.1e-3)


def test_the_robots_context_is_its_goal_and_hazards():
    env = gym.make("HazardRobot-v0").unwrapped
    context = env.declarations()["context_from"](*env.reset(seed=0))
    assert np.array_equal(context["goal"], env.target) and np.array_equal(context["hazards"], env.hazards)


def test_the_lead_makes_emergency_stops_and_never_reverses():
    env, speeds = gym.make("CruiseControl-v0"), []
    for seed in range(10):
        env.reset(seed=seed)
        speeds.append([env.step(-np.ones(1))[0][2] for _ in range(300)])
    changes = np.diff(speeds) / 0.1
    assert np.min(speeds) == 0 and changes.min() == pytest.approx(-6) and changes.max() <= 2


def test_a_quadrotor_hovers_in_calm_air_and_is_blown_off_in_gusts():
    for wind, drifts in [(0, False), (1, True)]:
        env = gym.make("TrackingQuadrotor-v0", wind=wind)
        env.reset(seed=0, options={"state": env.unwrapped.mean_start})
        for _ in range(20):
            seen = env.step(np.full(4, 1.05 * 9.82 / 20))[0]
            assert max(map(abs, env.unwrapped.signals.values())) <= 0.25
        assert (np.linalg.norm(seen[:3] - [0, 0, 1]) > 1e-6) == drifts
        assert seen[12:15] == pytest.approx(tracking_quadrotor.figure_of_eight(0.8))


def test_a_tumbling_quadrotor_keeps_its_angular_momentum():
    from scipy.spatial.transform import Rotation

    env = gym.make("TrackingQuadrotor-v0", wind=0).unwrapped
    env.reset(options={"state": [0, 0, 1, 0, 0, 0, 0.2, -0.3, 0.5, 1, -0.7, 2]})

    def momentum():
        return Rotation.from_euler("xyz", env.state[6:9]).apply(tracking_quadrotor.INERTIA * env.state[9:])

    before = momentum()
    for _ in range(5):
        env.step(np.zeros(4))
    np.testing.assert_allclose(momentum(), before, atol=1e-8)


def test_the_pendulum_wraps_and_its_motor_cannot_lift_it():
    env = gym.make("SwingUpPendulum-v0")
    env.reset(seed=0)
    angles = np.array([env.step(np.ones(1))[0][0] for _ in range(100)])
    assert np.abs(angles).max() <= np.pi and np.abs(angles).min() > 2
