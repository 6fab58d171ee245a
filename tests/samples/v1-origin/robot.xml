<mujoco/>
