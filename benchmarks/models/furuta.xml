<!-- A Furuta pendulum: a driven arm turns about the vertical, and balances a free pole. -->
<mujoco model="furuta">
  <option timestep="0.002"/>
  <default><geom type="capsule" contype="0" conaffinity="0"/></default>
  <worldbody>
    <body name="arm" pos="0 0 0.5">
      <joint name="rotor" axis="0 0 1" range="-135 135" damping="0.002" armature="0.001"/>
      <geom fromto="0 0 0 0.2 0 0" size="0.008" mass="0.25"/>
      <body name="pole" pos="0.2 0 0">
        <joint name="tilt" axis="1 0 0" range="-35 35" damping="0.0005"/>
        <geom fromto="0 0 0 0 0 0.33" size="0.006" mass="0.12"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="rotor" gear="0.1" ctrlrange="-7.3 7.3"/></actuator>
</mujoco>
