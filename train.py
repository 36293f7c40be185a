"""The same as `safe-rl-gym train`."""

from safe_rl_gym.cli import train

if __name__ == "__main__":
    train()
