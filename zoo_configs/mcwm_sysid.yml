# MCWMPlus for scarce steps, which also learns in a calibrated simulator. The layout is that of mcwm.yml.
default:
  n_timesteps: 2_000
  calibrate: true
  sim_steps: 50_000
  initial_steps: 300
  log_every: 100
  stats_window_size: 10
  validation: {episodes: 1, checkpoints: 2}

quick:
  n_timesteps: 1_000
  checkpoint_seconds: 10
  sim_steps: 4_000
  sim_random_steps: 1_000
  stats_window_size: 2
  calibration: {steps: 4_000, initial_steps: 500}
  policy_kwargs: {net_arch: [64, 64]}
  ensemble: {hidden: [64, 64], first_steps: 500, refit_steps: 100}
  imagination: {rows: 5_000}
  residual: {epochs: 40}
  test: {episodes: 5}
