<!-- A SCARA robot above a table, with position servos whose force is limited. -->
<mujoco model="scara">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>
  <worldbody>
    <geom name="table" type="plane" size="1 1 0.1"/>
    <body name="inner" pos="0 0 0.5">
      <joint name="shoulder" axis="0 0 1" range="-2.2 2.2" damping="1" armature="0.3"/>
      <geom type="capsule" fromto="0 0 0 0.35 0 0" size="0.04" mass="4"/>
      <body name="outer" pos="0.35 0 0">
        <joint name="elbow" axis="0 0 1" range="-2.3 2.3" damping="0.5" armature="0.1"/>
        <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.035" mass="2.5"/>
        <body name="quill" pos="0.3 0 0">
          <joint name="lift" type="slide" axis="0 0 1" range="-0.2 0.05" damping="10" armature="1"/>
          <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.015" mass="1"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="shoulder" kp="300" kv="30" ctrlrange="-2.4 2.4" forcerange="-60 60"/>
    <position joint="elbow" kp="120" kv="10" ctrlrange="-2.4 2.4" forcerange="-25 25"/>
    <position joint="lift" kp="1500" kv="80" ctrlrange="-0.25 0.1" forcerange="-80 80"/>
  </actuator>
</mujoco>
