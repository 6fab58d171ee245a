# Three baselines under ODRL's protocol, on a task that a third party has figures for: 9 runs.
title: One of ODRL's tasks
tasks: {Hopper: MCWM/ODRL-Hopper-kinematic-legjnt-easy-v5}
seeds: [101, 102, 103]
n_timesteps: 50_000
hyperparams:
  initial_steps: 500
  learning_starts: 0
  gradient_steps: 1
  restoration: null
  sim_ratio: 10
  sim_action_noise: 0.2
methods:
  pooled_sac:
  # ODRL's β, and its one step of the encoder in 200 updates.
  par: {hyperparams: {penalty: 0.1, encoder: {steps: 2500}}}
  # ODRL's warm-up is 100,000 updates, however long the run.
  vgdf: {hyperparams: {warm_up: 0.2}}
