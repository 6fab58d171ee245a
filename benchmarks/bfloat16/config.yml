format_version: 1
algo: mcwm
env: MCWM/HalfCheetahGravity-v5
seed: 0
n_timesteps: 50000
env_kwargs: {}
sim_env: null
sim_env_kwargs: {}
device: cpu
num_threads: 1
test:
  episodes: 20
  first_seed: 20000
hyperparams:
  learning_rate: 0.0003
  buffer_size: 1000000
  learning_starts: 2000
  batch_size: 256
  tau: 0.005
  gamma: 0.99
  train_freq: 1
  gradient_steps: 1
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
  initial_steps: 10000
  budget: null
  precision: bfloat16
  log_every: 1000
  learner:
    policy_delay: 2
    critic_spread_penalty: 0.01
    actor_pessimism: 2.0
    cloning_weight: 0.001
    min_ent_coef: 0.01
    max_ent_coef: 0.6
    reward_scale_rate: 0.01
  validation:
    episodes: 5
    first_seed: 10000
    checkpoints: 8
  restoration:
    min_gain: 0.05
    max_extra_violations: 1.0
  sim_steps: 50000
  route: auto
  termination: learned
  predicates: true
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
    refit_patience: 3
    members: 5
    hidden:
    - 200
    - 200
    - 200
    min_log_variance: -10.0
    max_log_variance: 0.5
    bound_penalty: 0.01
  residual:
    learning_rate: 0.001
    weight_decay: 0.0001
    batch_size: 256
    epochs: 100
    patience: 20
    refit_epochs: 20
    refit_patience: 3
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
  refit:
    every: 1000
    max_rows: 50000
    holdout_every: 10
  confidence:
    hidden:
    - 128
    - 128
    learning_rate: 0.0003
    tau: 0.005
    gamma: 0.5
    rows: 4096
    steps: 200
    batch_size: 256
    initial_error_scale: 0.001
    error_scale_rate: 0.1
    min_error_scale: 1e-08
    diagnostic_rows: 1000
  imagination:
    every: 250
    rows: 400
    min_weight: 0.01
  violation_cost:
    final: 10.0
    start: 0.5
  actor_route:
    min_ratio: 1.5
    max_ratio: null
    imagined_share: 0.5
  stats_window_size: 10
