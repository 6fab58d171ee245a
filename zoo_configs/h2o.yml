# Logged target rows, and simulator rows weighted by the gap. The layout is that of mcwm.yml.
default:
  n_timesteps: 0  # It learns from --target-data, for offline_steps rounds.
  stats_window_size: 10

quick:
  offline_steps: 3_500
  checkpoint_seconds: 10
  sim_ratio: 3
  learning_rate: 1e-3
  classifier: {hidden: [64, 64]}
  log_every: 250
  stats_window_size: 2
  policy_kwargs: {net_arch: [64, 64]}
  validation: {episodes: 1, checkpoints: 4}
  test: {episodes: 5}
