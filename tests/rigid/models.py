"""Small models, and MuJoCo's own step."""

import mujoco
import numpy as np

from safe_rl_gym.rigid.declaring import declare_mujoco

# Skew axes, an offset joint, two joints in one body, a welded body, a branch, and each kind of force and actuator.
TANGLE = """
<mujoco>
  <compiler angle="radian"/>
  <option timestep="0.004" integrator="{integrator}" gravity="0.5 -1 -9"><flag contact="disable" {flags}/></option>
  <worldbody>
    <body name="post" pos="0.1 0.2 0.3" euler="0.2 0.1 -0.4">
      <body name="a" pos="0 0.1 0" euler="0.3 0 0.2">
        <joint name="swing" axis="1 2 0.5" pos="0.05 0 0.02" ref="0.2" range="-1 1" damping="0.4" armature="0.05"/>
        <joint name="reach" type="slide" axis="0 1 1" range="-0.2 0.3" stiffness="30" springref="0.1" damping="2"/>
        <geom type="box" size="0.1 0.05 0.2" pos="0.1 0 0.1" euler="0.5 0.2 0" mass="2"/>
        <body name="welded" pos="0.2 0 0.1" gravcomp="0.7">
          <geom size="0.05" mass="0.5"/>
          <body name="b" pos="0 0.1 0.1">
            <joint name="left" axis="0 1 0" range="-2 2" armature="0.02" actuatorfrcrange="-3 2"/>
            <geom type="capsule" fromto="0 0 0 0.2 0.1 0" size="0.03"/>
          </body>
        </body>
        <body name="c" pos="-0.2 0 0">
          <joint name="right" axis="0 0 -1" damping="0.1" armature="0.03"/>
          <geom type="ellipsoid" size="0.1 0.03 0.05" pos="0.1 0 0"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="swing" kp="40" kv="2" gear="1.5" ctrlrange="-1.5 1.5" forcerange="-20 25"/>
    <motor joint="reach" gear="-60" ctrlrange="-1 1" forcerange="-0.8 0.9"/>
    <motor joint="left" gear="5" ctrlrange="-1 1"/>
    <velocity joint="right" kv="0.5" ctrlrange="-3 3"/>
  </actuator>
</mujoco>
"""


def tangle(integrator="Euler", flags=""):
    return mujoco.MjModel.from_xml_string(TANGLE.format(integrator=integrator, flags=flags))


def pendulum(joint='range="-60 60"', option="", world="", body="", rest="", actuator=None):
    """It hangs from a height of 1, and is 0.5 long."""
    actuator = (
        '<motor name="motor" joint="pivot" gear="8" ctrlrange="-1 1"/>' if actuator is None else actuator
    )
    return mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <option timestep="0.01" {option}/>
      <worldbody>{world}
        <body name="rod" pos="0 0 1">
          <joint name="pivot" axis="0 1 0" damping="0.1" {joint}/><site name="end" pos="0 0 -0.5"/>
          <geom name="shaft" type="capsule" fromto="0 0 0 0 0 -0.5" size="0.02" mass="1"/>{body}
        </body>
      </worldbody>
      <actuator>{actuator}</actuator>{rest}
    </mujoco>""")


def declared(source, dt=None, uncertainty=0.0, state_limits=None, action_limits=None, **options):
    """Without the backups, which take most of the time."""
    return declare_mujoco(source, dt, uncertainty, state_limits, action_limits, options)


def mujoco_step(model, state, action, frames):
    data = mujoco.MjData(model)
    data.qpos[:], data.qvel[:], data.ctrl[:] = *np.split(state, 2), action
    mujoco.mj_step(model, data, frames)
    return np.r_[data.qpos, data.qvel]
