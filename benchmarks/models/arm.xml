<!-- A torque-controlled arm of seven joints, with about the size, mass and strength of a collaborative robot.
     The armatures are its rotors' inertias, behind gears of about 100 to 1. -->
<mujoco model="arm">
  <compiler angle="degree"/>
  <option timestep="0.002" integrator="implicitfast"/>
  <default>
    <joint damping="1"/>
    <geom type="capsule" contype="0" conaffinity="0"/>
    <motor ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <body name="base" pos="0 0 0.15">
      <joint name="pan" axis="0 0 1" range="-170 170" armature="2"/>
      <geom fromto="0 0 0 0 0.02 0.2" size="0.07" mass="4"/>
      <body name="shoulder" pos="0 0 0.2">
        <joint name="lift" axis="0 1 0" range="-110 110" armature="2"/>
        <geom fromto="0 0.02 0 0 0 0.2" size="0.07" mass="3.5"/>
        <body name="upper arm" pos="0 0 0.2">
          <joint name="twist" axis="0 0 1" range="-170 170" armature="1"/>
          <geom fromto="0 0 0 0 -0.02 0.2" size="0.06" mass="3"/>
          <body name="elbow" pos="0 0 0.2">
            <joint name="bend" axis="0 -1 0" range="-120 120" armature="1"/>
            <geom fromto="0 -0.02 0 0 0 0.2" size="0.06" mass="2.5"/>
            <body name="forearm" pos="0 0 0.2">
              <joint name="roll" axis="0 0 1" range="-170 170" armature="0.3"/>
              <geom fromto="0 0 0 0 0.02 0.2" size="0.05" mass="1.7"/>
              <body name="wrist" pos="0 0 0.2">
                <joint name="pitch" axis="0 1 0" range="-120 120" armature="0.15"/>
                <geom fromto="0 0 0 0 0 0.08" size="0.05" mass="1.5"/>
                <body name="hand" pos="0 0 0.08">
                  <joint name="turn" axis="0 0 1" range="-170 170" armature="0.15"/>
                  <geom type="box" pos="0.01 0 0.05" size="0.06 0.03 0.04" mass="0.7"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="pan" gear="90"/>
    <motor joint="lift" gear="120"/>
    <motor joint="twist" gear="60"/>
    <motor joint="bend" gear="60"/>
    <motor joint="roll" gear="12"/>
    <motor joint="pitch" gear="12"/>
    <motor joint="turn" gear="12"/>
  </actuator>
</mujoco>
