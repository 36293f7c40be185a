"""The vector filter's time and memory, and a CleanRL-style PPO through it: python -m benchmarks.vector [SECTION]"""

import subprocess
import sys
import time
import warnings

import gymnasium as gym
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.common import CART_POLE, ENV_IDS, ROOT, print_table, run_sections
from benchmarks.speed import released, step_times
from safe_rl_gym import VectorSafetyFilter

STEPS, ROLLOUT, UPDATES, EPOCHS, MINIBATCHES = 200, 32, 6, 10, 32
START = """
import time, gymnasium, psutil, safe_rl_gym
envs = gymnasium.make_vec({!r}, {}, "sync")
began = time.perf_counter()
envs = safe_rl_gym.VectorSafetyFilter(envs)
envs.reset(seed=0)
envs.step(envs.action_space.sample())
print(time.perf_counter() - began, psutil.Process().memory_info().rss / 2**20)
"""


class Stopwatch(gym.vector.VectorWrapper):
    seconds = 0.0

    def step(self, actions: np.ndarray) -> tuple:
        start = time.perf_counter()
        result = self.env.step(actions)
        self.seconds += time.perf_counter() - start
        return result


def time_for_each(task: str, threads: int, count: int = 64) -> float:
    """Microseconds that the filter adds to one environment's step, learning included."""
    inner = Stopwatch(gym.make_vec(task, count, "sync"))
    outer = Stopwatch(VectorSafetyFilter(inner, threads=threads))
    outer.action_space.seed(0)
    outer.reset(seed=0)
    for _ in range(STEPS):
        outer.step(outer.action_space.sample())
    return 1e6 * (outer.seconds - inner.seconds) / (STEPS * count)


def steps() -> None:
    with released() as folder:
        release, single = (step_times(each, 0)["filter"] for each in (folder, ROOT))
    rows = []
    for task in ENV_IDS:
        ours = [single[task], time_for_each(task, 1), time_for_each(task, 2)]
        rows.append(
            [f"`{task}`", round(release[task]), *(f"{t:.0f} ({t / release[task]:.2f})" for t in ours)]
        )
    print_table("64 environments", ["Task", "Release", "`SafetyFilter`", "Vector", "On 2 threads"], rows)


def starts() -> None:
    def row(count: int) -> list:
        output = subprocess.check_output([sys.executable, "-c", START.format(CART_POLE, count)], cwd=ROOT)
        seconds, megabytes = map(float, output.split())
        return [count, f"{seconds:.2f}", round(megabytes)]

    print_table(
        "To the end of the first step", ["Environments", "Seconds", "Process (MB)"], map(row, (1, 256))
    )


def network(inputs: int, outputs: int) -> torch.nn.Module:
    hidden = [torch.nn.Linear(inputs, 64), torch.nn.Tanh(), torch.nn.Linear(64, 64), torch.nn.Tanh()]
    return torch.nn.Sequential(*hidden, torch.nn.Linear(64, outputs))


def train(envs: gym.vector.VectorEnv) -> tuple[float, int, float]:
    """PPO in one function, with CleanRL's sizes. Returns microseconds a step, violations, and the cost a step."""
    torch.manual_seed(0)
    (n,), (m,) = envs.single_observation_space.shape, envs.single_action_space.shape
    actor, critic, log_std = network(n, m), network(n, 1), torch.nn.Parameter(torch.zeros(m))
    optimiser = torch.optim.Adam([*actor.parameters(), *critic.parameters(), log_std], 3e-4)
    seen, violations, cost, began = torch.tensor(envs.reset(seed=0)[0]).float(), 0, 0.0, time.perf_counter()
    for _ in range(UPDATES):
        rollout, gain = [], 0.0
        with torch.no_grad():
            for _ in range(ROLLOUT):
                policy = torch.distributions.Normal(actor(seen), log_std.exp())
                action = policy.sample()
                following, reward, terminated, truncated, infos = envs.step(action.clamp(-1, 1).numpy())
                violations, cost = violations + terminated.sum(), cost + infos["task_cost"].mean()
                following, value = torch.tensor(following).float(), critic(seen)[:, 0]
                later = 0.99 * critic(following)[:, 0] * torch.tensor(~terminated)
                surprise, goes_on = torch.tensor(reward).float() + later - value, ~(terminated | truncated)
                rollout.append(
                    [seen, action, policy.log_prob(action).sum(1), value, surprise, torch.tensor(goes_on)]
                )
                seen = following
        for step in reversed(rollout):
            step[4] = gain = step[4] + 0.99 * 0.95 * step[5] * gain
        states, actions, chances, values, gains, _ = map(torch.cat, zip(*rollout, strict=True))
        for rows in (each for _ in range(EPOCHS) for each in torch.randperm(len(gains)).chunk(MINIBATCHES)):
            policy = torch.distributions.Normal(actor(states[rows]), log_std.exp())
            ratio = (policy.log_prob(actions[rows]).sum(1) - chances[rows]).exp()
            scaled = (gains[rows] - gains[rows].mean()) / (gains[rows].std() + 1e-8)
            misses = critic(states[rows])[:, 0] - values[rows] - gains[rows]
            optimiser.zero_grad()
            (
                misses.square().mean() / 4 - torch.min(scaled * ratio, scaled * ratio.clamp(0.8, 1.2)).mean()
            ).backward()
            optimiser.step()
    count = UPDATES * ROLLOUT
    return 1e6 * (time.perf_counter() - began) / (count * envs.num_envs), violations, cost / count


def ppo() -> None:
    torch.set_num_threads(1)
    rows = []
    for task in (CART_POLE, "ConstrainedPendulum-v0"):
        plain = train(gym.make_vec(task, 256, "sync"))
        one, two = (train(VectorSafetyFilter(gym.make_vec(task, 256, "sync"), threads=t)) for t in (1, 2))
        times = [round(plain[0]), *(f"{each[0]:.0f} ({each[0] / plain[0]:.2f})" for each in (one, two))]
        rows.append([f"`{task}`", *times, f"{one[1]} ({plain[1]:,})", f"{one[2]:.2f} ({plain[2]:.2f})"])
    header = ["Task", "Plain", "Filtered", "On 2 threads", "Violations (plain)", "Cost a step (plain)"]
    print_table("PPO on 256 environments", header, rows)


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        run_sections({"steps": steps, "starts": starts, "ppo": ppo}, __doc__)
