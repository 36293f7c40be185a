"""`python -m safe_rl_gym` is the `safe-rl-gym` command."""

from safe_rl_gym.cli import main

if __name__ == "__main__":
    main(prog_name="safe-rl-gym")
