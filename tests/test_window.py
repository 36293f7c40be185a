"""Human rendering beside other users of pygame."""

import os
import subprocess
import sys

SCRIPT = """
import gymnasium as gym
import pygame

def opened(name):
    env = gym.make(name, render_mode="human")
    env.unwrapped.metadata["render_fps"] = 1000
    env.reset(seed=0)
    return env

ours = opened("safe_rl_gym:ConstrainedCartPole-v0")
for close_another in [
    lambda: opened("CartPole-v1").close(),
    lambda: opened("safe_rl_gym:ConstrainedPendulum-v0").close(),
    pygame.quit,
    pygame.display.quit,
]:
    close_another()
    ours.render()
    window = ours.unwrapped._canvas._window
    assert window.title.startswith("ConstrainedCartPole")
    assert window.get_surface().get_at((400, 5))[:3] != (0, 0, 0)

opened("CartPole-v1").close()
later = opened("CartPole-v1")
ours.close()
later.step(0)
"""


def test_our_window_outlives_other_environments_and_spares_theirs():
    variables = os.environ | {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
    ended = subprocess.run([sys.executable, "-c", SCRIPT], env=variables, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
