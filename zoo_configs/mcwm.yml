# The paper's method, which routes between two world models. A setting left out has the method's value.
# A section named after an env id is laid over `default` for that env, and `quick` over both with --quick.
default:
  n_timesteps: 50_000
  initial_steps: 10_000
  sim_steps: 50_000
  learning_starts: 2_000
  stats_window_size: 10

quick:
  n_timesteps: 6_000
  checkpoint_seconds: 10
  initial_steps: 2_000
  sim_steps: 5_000
  learning_starts: 250
  learning_rate: 1e-3
  log_every: 250
  stats_window_size: 2
  policy_kwargs: {net_arch: [64, 64]}
  ensemble: {hidden: [64, 64], epochs: 40}
  residual: {epochs: 40}
  refit: {every: 500}
  confidence: {hidden: [64, 64]}
  validation: {episodes: 1, checkpoints: 4}
  test: {episodes: 5}
