format_version: 2
algo: sac
env: MCWM/WalkerFriction-v5
seed: 0
n_timesteps: 120
env_kwargs: {}
sim_env: null
sim_env_kwargs: {}
sim_data: null
target_data: null
device: cpu
num_threads: 1
checkpoint_seconds: 60.0
test:
  episodes: 3
  first_seed: 20000
  max_steps: 10000
hyperparams:
  initial_steps: 60
  learning_starts: 10
  violation_key: null
  log_every: 20
  validation:
    episodes: 1
    first_seed: 10000
    max_steps: 10000
    checkpoints: 2
  learning_rate: 0.0003
  buffer_size: 5000
  batch_size: 16
  tau: 0.005
  gamma: 0.99
  train_freq: 1
  gradient_steps: 1
  replay_buffer_kwargs: null
  optimize_memory_usage: false
  n_steps: 1
  ent_coef: auto
  target_update_interval: 1
  target_entropy: auto
  use_sde: false
  sde_sample_freq: -1
  use_sde_at_warmup: false
  stats_window_size: 10
  policy_kwargs:
    net_arch:
    - 16
    - 16
