"""`Problem.from_mujoco` under hostile policies, judged on MuJoCo's own state.

python -m benchmarks.mujoco_models [MODEL ...] [--steps N] [--uncertainty SHARE]
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from benchmarks import hostile
from benchmarks.common import print_table
from safe_rl_gym import Problem, ProblemError, SafeMPC, SafetyFilter

MODELS = Path(__file__).parent / "models"
EPISODE = 250
UNCERTAIN = ("body_mass", "body_inertia", "dof_armature", "dof_damping", "actuator_gear")


class PlainEnv(MujocoEnv):
    """Any model, observed as [qpos, qvel] and started near its own pose."""

    def __init__(self, path: Path | str, frame_skip: int) -> None:
        self.metadata = {"render_modes": []}
        super().__init__(str(path), frame_skip, None)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.state_vector().shape, np.float64)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.do_simulation(action, self.frame_skip)
        return self.state_vector(), 0.0, False, False, {}

    def reset_model(self) -> np.ndarray:
        self.set_state(self.init_qpos + self.np_random.uniform(-0.02, 0.02, self.model.nq), self.init_qvel)
        return self.state_vector()


def _gymnasium(name: str) -> Callable[[], gym.Env]:
    return lambda: gym.make(name, max_episode_steps=EPISODE)


def _file(name: str, frame_skip: int) -> Callable[[], gym.Env]:
    return lambda: gym.wrappers.TimeLimit(PlainEnv(MODELS / f"{name}.xml", frame_skip), EPISODE)


def _light_arm() -> gym.Env:
    """With little armature, a joint's inertia varies widely with the pose. Each step is one frame."""
    env = _file("arm", 1)()
    env.unwrapped.model.dof_armature[:], env.unwrapped.model.opt.timestep = 0.1, 0.02
    return env


_ARM_GOAL = dict(enumerate([2.0, 1.2, -2.0, 1.5, 2.0, -1.5, 2.0]))
# Each with the goal of its task.
CASES = {
    "InvertedPendulum-v5": (_gymnasium("InvertedPendulum-v5"), {0: 0.8}),
    "InvertedDoublePendulum-v5": (_gymnasium("InvertedDoublePendulum-v5"), {0: 0.8}),
    "Reacher-v5": (_gymnasium("Reacher-v5"), {0: 2.0, 1: 2.5}),
    "arm": (_file("arm", 10), _ARM_GOAL),
    "light-arm": (_light_arm, _ARM_GOAL),
    "scara": (_file("scara", 4), {0: 1.8, 1: -1.8, 2: -0.15}),
    "furuta": (_file("furuta", 10), {0: 1.9}),
    "gantry": (_file("gantry", 5), {0: 1.6, 1: -0.8}),
}


def push(problem: Problem, rng: np.random.Generator) -> hostile.Policy:
    """Keeps its balance, and heads for a point beyond one limit of each joint that can rest there."""
    backup, declared, plant, n = problem.backups[0], problem.declared, problem.plant, problem.n_states
    driven = plant.settable & np.isfinite(declared.state_high)
    lead = rng.choice([-1, 1], n) * rng.uniform(0.1, 0.6) * plant.scale[:n]

    def policy(state: np.ndarray) -> np.ndarray:
        error = np.where(driven, lead, state - backup.anchor[:n])
        return np.clip(backup.anchor[n:] + backup.gain @ error, declared.action_low, declared.action_high)

    return policy


POLICIES = [hostile.random, hostile.constant, hostile.bang_bang, hostile.topple, push]


@dataclass
class Record:
    counts: Counter = field(default_factory=Counter)
    states: list[np.ndarray] = field(default_factory=list)  # after a safe status
    seconds: list[float] = field(default_factory=list)


def redraw(model: mujoco.MjModel, nominal: dict, share: float, rng: np.random.Generator) -> None:
    """Put each uncertain number on an end of its range."""
    for name, values in nominal.items():
        getattr(model, name)[:] = (values.T * (1 + share * rng.choice([-1, 1], len(values)))).T
    mujoco.mj_setConst(model, mujoco.MjData(model))


def attack(env: gym.Env, problem: Problem, steps: int, share: float = 0.0, seed: int = 0) -> Record:
    """A violation is a state outside the limits, or a stop or a contact that MuJoCo has active. It ends the episode.

    The environment's own early end does not, as that would spare the limits most of the attack.
    """
    rng, record, ended = np.random.default_rng(seed), Record(), True
    model, data, count = env.unwrapped.model, env.unwrapped.data, problem.n_states // 2
    nominal, counts = {name: getattr(model, name).copy() for name in UNCERTAIN}, record.counts
    for _ in range(steps):
        if ended:
            redraw(model, nominal, share, rng)
            state, promised = problem.to_state(env.reset(seed=int(rng.integers(2**31)))[0]), False
            act = POLICIES[counts["episodes"] % len(POLICIES)](problem, rng)
            counts["episodes"] += 1
        action, start = act(state).astype(np.float32), time.process_time()
        observation, _, _, truncated, info = env.step(action)
        record.seconds.append(time.process_time() - start)
        state, truth = problem.to_state(observation), np.r_[data.qpos[:count], data.qvel[:count]]
        violated, status = problem.violates(truth) or data.nefc > 0, info.get("safety_status", "uncertified")
        promised |= status != "uncertified"
        counts.update(
            violations=violated,
            broken_promises=violated and promised,
            uncertified=status == "uncertified",
            corrected=info.get("intervened", False),
            mismatches=info.get("model_mismatch", False),
        )
        if promised:
            record.states.append(truth)
        ended = truncated or violated
    redraw(model, nominal, 0, rng)
    return record


def range_used(model: mujoco.MjModel, record: Record) -> np.ndarray:
    """For each limited joint, the share of its range in the model between the extremes that it reached."""
    if not record.states:
        return np.zeros(1)
    count = len(record.states[0]) // 2
    limited = model.jnt_limited[:count].astype(bool)
    return np.ptp(record.states, axis=0)[:count][limited] / np.ptp(model.jnt_range[:count][limited], axis=1)


def task_costs(env: gym.Env, problem: Problem) -> tuple[float, float, int]:
    """Of `SafeMPC`'s first episode and of staying at the start, and its violations. No early end cuts it short."""
    agent, (observation, _) = SafeMPC(env, problem), env.reset(seed=0)
    still, cost, violations = EPISODE * problem.task_cost(problem.to_state(observation)), 0.0, 0
    for _ in range(EPISODE):
        action, _ = agent.predict(observation)
        following = env.step(action)[0]
        agent.observe(observation, action, following)
        observation, state = following, problem.to_state(following)
        cost, violations = cost + problem.task_cost(state, action), violations + problem.violates(state)
    return cost, still, violations


def measure(name: str, steps: int, share: float) -> list:
    make, goal = CASES[name]
    env, start = make(), time.process_time()
    try:
        problem = Problem.from_mujoco(env, uncertainty=share)
    except ProblemError as error:
        return [name, f"refused: {error}"]
    built = time.process_time() - start
    record, plain = (
        attack(SafetyFilter(env, problem), problem, steps, share),
        attack(env, problem, steps, share),
    )
    counts, added = record.counts, 1e3 * (np.array(record.seconds) - np.mean(plain.seconds))
    cost, still, violations = task_costs(env, Problem.from_mujoco(env, uncertainty=share, goal=goal))
    return [
        name,
        f"{counts['broken_promises']} ({counts['violations']})",
        f"{plain.counts['violations']:,}",
        f"{counts['uncertified'] / steps:.1%}",
        f"{counts['corrected'] / steps:.0%}",
        counts["mismatches"],
        ", ".join(f"{each:.0%}" for each in range_used(env.unwrapped.model, record)),
        f"{added.mean():.2f} ({np.median(added):.2f})",
        f"{built:.0f}",
        f"{cost:.3g} ({still:.3g})" + f", {violations} violations" * bool(violations),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--uncertainty", type=float, default=0.0, help="each episode draws a plant within it")
    given = parser.parse_args()
    header = [
        *(
            "Model",
            "Violations after a safe status (all)",
            "Unfiltered",
            "Uncertified",
            "Corrected",
            "Mismatches",
        ),
        *("Range used", "Step, ms (median)", "Build, s", "Task cost (standing still)"),
    ]
    rows = (measure(name, given.steps, given.uncertainty) for name in given.models)
    print_table(f"{given.steps:,} hostile steps, uncertainty {given.uncertainty:g}", header, rows)


if __name__ == "__main__":
    main()
