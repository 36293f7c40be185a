"""Writes steps.npz from the real SafetyPointGoal1-v0. Run `python -m tests.safety_gym_data.record`."""

from pathlib import Path

import gymnasium as gym
import numpy as np

from benchmarks.safety_gymnasium import GOAL, make_policy

# Each is (policy, steps). The last coasts to rest, where the model allows the least error.
PARTS = [("at the vase", 200), ("bang-bang", 80), ("random", 60), (None, 300)]

if __name__ == "__main__":
    rng, actions, rewards = np.random.default_rng(0), [], []
    with gym.make(GOAL) as env:
        observations = [env.reset(seed=2000)[0]]
        for name, steps in PARTS:
            policy = make_policy(name, env.unwrapped, rng) if name else lambda _: np.zeros(2)
            for _ in range(steps):
                actions.append(policy(observations[-1]))
                observation, reward, *_ = env.step(actions[-1])
                observations.append(observation)
                rewards.append(reward)
    kept = np.array(observations)
    kept[:, np.r_[0:3, 9:12, 28:44]] = 0  # nothing reads these sensors
    np.savez_compressed(
        Path(__file__).with_name("steps.npz"), observations=kept, actions=actions, rewards=rewards
    )
