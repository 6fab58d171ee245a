# RL Zoo's layout, for any of our agents. For an env of your own, add `sim_env: <its simulator's id>`.
default:
  policy: MlpPolicy
  n_timesteps: 50000
  learning_rate: !!float 3e-4
