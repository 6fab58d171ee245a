# SAC in a randomised simulator, with no target training step. The layout is that of mcwm.yml.
default:
  n_timesteps: 100_000  # in the simulator
  env_is_simulator: true
  stats_window_size: 10

quick:
  n_timesteps: 9_000
  checkpoint_seconds: 10
  learning_starts: 1_000
  log_every: 250
  stats_window_size: 2
  policy_kwargs: {net_arch: [64, 64]}
  validation: {episodes: 1, checkpoints: 4}
  test: {episodes: 5}
