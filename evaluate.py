"""The same as `safe-rl-gym evaluate`."""

from safe_rl_gym.cli import evaluate

if __name__ == "__main__":
    evaluate()
