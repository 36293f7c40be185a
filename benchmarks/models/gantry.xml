<!-- A gantry crane, whose load swings both ways on a rigid rope. -->
<mujoco model="gantry">
  <option timestep="0.01" integrator="RK4"/>
  <worldbody>
    <geom name="floor" type="plane" size="5 5 0.1"/>
    <body name="trolley" pos="0 0 2">
      <joint name="x" type="slide" axis="1 0 0" range="-2 2" damping="5" armature="15"/>
      <joint name="y" type="slide" axis="0 1 0" range="-1 1" damping="3"/>
      <geom type="box" size="0.15 0.15 0.05" mass="10"/>
      <body name="load">
        <joint name="sway x" axis="0 1 0" range="-25 25" damping="0.05"/>
        <joint name="sway y" axis="1 0 0" range="-25 25" damping="0.05"/>
        <geom type="box" pos="0 0 -1.2" size="0.15 0.1 0.1" mass="6"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="x" gear="150" ctrlrange="-1 1"/>
    <motor joint="y" gear="80" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
