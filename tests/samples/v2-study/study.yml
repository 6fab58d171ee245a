format_version: 1
methods:
- target_sac
tasks:
- MCWM/WalkerFriction-v5
seeds:
- 0
- 1
n_timesteps: 120
hyperparams:
  initial_steps: 60
  learning_starts: 10
  batch_size: 16
  buffer_size: 5000
  precision: float32
  log_every: 20
  policy_kwargs:
    net_arch:
    - 16
    - 16
  validation:
    episodes: 1
    checkpoints: 2
  test:
    episodes: 2
