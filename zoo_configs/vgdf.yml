# Pooled SAC that filters simulator rows by their value. The layout is that of mcwm.yml.
default:
  n_timesteps: 50_000
  stats_window_size: 10

quick:
  n_timesteps: 4_000
  checkpoint_seconds: 10
  sim_ratio: 3
  learning_rate: 1e-3
  ensemble: {hidden: [64, 64]}
  log_every: 250
  stats_window_size: 2
  policy_kwargs: {net_arch: [64, 64]}
  validation: {episodes: 1, checkpoints: 4}
  test: {episodes: 5}
