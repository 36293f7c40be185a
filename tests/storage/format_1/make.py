"""Writes the files beside it. Run it with the package of commit 2d93e72 on the path, which saves format 1."""

import warnings
from pathlib import Path

import gymnasium as gym

from safe_rl_gym import SafeMPC, SafetyFilter

HERE = Path(__file__).parent


def make(name, **plant):
    return gym.make(f"safe_rl_gym:{name}-v0", **plant)


for name in ("ConstrainedCartPole", "KollerCartPole", "NoisyCartPole", "PlanarQuadrotor"):
    SafeMPC(make(name), seed=0).learn(300).save(HERE / f"{name}.npz")

env = SafetyFilter(make("ConstrainedPendulum"), penalty=0.25, beta=3.5)
env.action_space.seed(0)
env.reset(seed=0)
for _ in range(200):
    if any(env.step(env.action_space.sample())[2:4]):
        env.reset()
env.save(HERE / "filter.npz")

env = make("KollerCartPole")
agent, (observation, _) = SafeMPC(env, preset="paper", seed=0), env.reset(seed=0)
for _ in range(40):
    action, _ = agent.predict(observation)
    following, _, _, _, info = env.step(action)
    agent.observe(observation, action, following, info)
    observation = following
agent.save(HERE / "pending.npz")

with warnings.catch_warnings(action="ignore"):
    agent = SafeMPC(make("ConstrainedPendulum", mass=0.3), seed=0).learn(30)
assert agent.advice
agent.save(HERE / "withdrawn.npz")
