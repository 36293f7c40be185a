"""From a MuJoCo model of rigid bodies out of contact to a `Declaration`. MuJoCo is an optional extra."""

from importlib.util import find_spec

if find_spec("mujoco") is None:
    raise ImportError('Problem.from_mujoco needs MuJoCo: run pip install "safe-rl-gym[mujoco]"')
