format_version: 2
algo: mcwm
env: MCWM/AntBroken-v5
seed: 101
n_timesteps: 50000
env_kwargs: {}
env_wrapper: []
frame_stack: null
n_envs: 1
normalize: false
noise_type: null
noise_std: 0.1
sim_env: null
sim_env_kwargs: {}
sim_data: null
target_data: null
device: cpu
cuda_graphs: false
num_threads: 1
checkpoint_seconds: 60.0
test:
  episodes: 20
  first_seed: 20000
  max_steps: 10000
hyperparams:
  initial_steps: 10000
  learning_starts: 2000
  violation_key: null
  log_every: 1000
  validation:
    episodes: 5
    first_seed: 10000
    max_steps: 10000
    checkpoints: 8
  learning_rate: 0.0003
  tau: 0.005
  target_update_interval: 1
  gamma: 0.99
  ent_coef: auto_0.2
  target_entropy: auto
  policy_kwargs:
    net_arch:
      pi:
      - 256
      - 256
      - 256
      - 256
      qf:
      - 256
      - 256
      - 256
    n_critics: 3
    activation_fn: relu
    critic_init: fan_out
    actor_head_bound: 0.003
    optimizer_class: Adam
    optimizer_kwargs: null
  learner:
    policy_delay: 2
    ent_coef_delay: 1
    critic_spread_penalty: 0.01
    actor_pessimism: 2.0
    cloning_weight: 0.001
    min_ent_coef: 0.01
    max_ent_coef: 0.6
    reward_scale_rate: 0.01
  buffer_size: 1000000
  batch_size: 256
  train_freq: 1
  gradient_steps: 1
  n_steps: 1
  offline_steps: null
  budget: null
  precision: bfloat16
  scaling: false
  restoration:
    min_gain: 0.05
    max_extra_violations: 0.5
    steps_per_violation: 10.0
  termination: learned
  split:
    selection: 0.1
    calibration: 0.1
  ensemble:
    learning_rate: 0.001
    weight_decay: 0.0001
    batch_size: 256
    epochs: 100
    patience: 20
    refit_epochs: 20
    refit_patience: 10
    members: 5
    hidden:
    - 200
    - 200
    - 200
    min_log_variance: -10.0
    max_log_variance: 0.5
    bound_penalty: 0.01
  termination_head:
    learning_rate: 0.001
    weight_decay: 0.0
    batch_size: 256
    epochs: 100
    patience: 20
    refit_epochs: 20
    refit_patience: 3
    hidden:
    - 64
    min_terminal_rows: 20
    min_terminal_share: 0.02
  refit:
    every: 1000
    max_rows: 50000
    holdout_every: 10
  imagination:
    every: 250
    rows: 400
    min_weight: 0.01
  route: residual
  residual:
    learning_rate: 0.001
    weight_decay: 0.0001
    batch_size: 256
    epochs: 100
    patience: 20
    refit_epochs: 50
    refit_patience: 15
    backend: sparse
    dense_hidden:
    - 64
    - 64
    max_features: 6000
    ridge: 0.05
    threshold: 0.05
    additions:
      frequencies:
      - 1.0
      - 3.0
      - 5.0
      rounds: 3
      proposals: 10
      min_gain: 0.01
      max_coefficient: 5.0
    remainder_hidden:
    - 32
    reward_hidden:
    - 64
    weighted_refits:
      recent: 2000
      neighbours: 8
      floor: 0.1
  sim_steps: 50000
  predicates: true
  confidence:
    hidden:
    - 128
    - 128
    learning_rate: 0.0003
    tau: 0.005
    gamma: 0.5
    rows: 4096
    steps: 20
    batch_size: null
    initial_error_scale: 0.001
    error_scale_rate: 0.1
    min_error_scale: 1e-08
    diagnostic_rows: 1000
  violation_cost:
    final: 10.0
    start: 0.5
  actor_route:
    min_ratio: 1.5
    max_ratio: null
    imagined_share: 0.5
  stats_window_size: 10
