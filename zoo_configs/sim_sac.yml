# The backbone trained in the simulator alone, and tested on the target. The layout is that of mcwm.yml.
default:
  n_timesteps: 50_000
  initial_steps: 0
  env_is_simulator: true
  learning_starts: 2_000
  stats_window_size: 10

quick:
  n_timesteps: 6_000
  checkpoint_seconds: 10
  learning_starts: 250
  learning_rate: 1e-3
  log_every: 250
  stats_window_size: 2
  policy_kwargs: {net_arch: [64, 64]}
  validation: {episodes: 1, checkpoints: 4}
  test: {episodes: 5}
