# SAC in the simulator, and then in the target. The layout is that of mcwm.yml.
default:
  n_timesteps: 50_000
  sim_steps: 50_000
  stats_window_size: 10

quick:
  n_timesteps: 4_000
  checkpoint_seconds: 10
  initial_steps: 500
  sim_steps: 5_000
  sim_random_steps: 1_000
  log_every: 250
  stats_window_size: 2
  policy_kwargs: {net_arch: [64, 64]}
  validation: {episodes: 1, checkpoints: 4}
  test: {episodes: 5}
