format_version: 2
algo: mcwm_sysid
env: MCWM/WalkerFriction-v5
seed: 0
n_timesteps: 120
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
  learning_rate: 0.001
  tau: 0.02
  target_update_interval: 1
  gamma: 0.99
  ent_coef: auto_0.2
  target_entropy: auto
  policy_kwargs:
    net_arch:
      pi:
      - 16
      - 16
      qf:
      - 16
      - 16
    n_critics: 2
    activation_fn: relu
    critic_init: fan_in
    actor_head_bound: null
    optimizer_class: Adam
    optimizer_kwargs: null
    layer_norm: false
  learner:
    policy_delay: 2
    ent_coef_delay: 2
    critic_spread_penalty: 0.0
    actor_pessimism: 0.0
    cloning_weight: 0.0
    min_ent_coef: 0.0001
    max_ent_coef: 0.6
    reward_scale_rate: 0.01
  buffer_size: 5000
  batch_size: 16
  train_freq: 1
  gradient_steps: 2
  n_steps: 1
  offline_steps: null
  budget: null
  precision: float32
  scaling: true
  restoration:
    min_gain: 0.05
    max_extra_violations: 0.5
    steps_per_violation: 10.0
  sim_steps: 100
  sim_random_steps: 40
  sim_gradient_steps: 1
  pretrained: null
  zero_shot: false
  route: auto
  residual:
    learning_rate: 0.001
    weight_decay: 0.0001
    batch_size: 256
    epochs: 3
    patience: 20
    refit_epochs: 2
    refit_patience: 3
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
  annealing: 0.95
  termination: auto
  violation_budget: 0.5
  violation_cost:
    initial: 1.0
    lowest: 0.1
    highest: 10.0
    rate: 0.0003
  ensemble:
    members: 3
    hidden:
    - 16
    - 16
    min_log_variance: -10.0
    max_log_variance: 0.5
    bound_penalty: 0.01
    learning_rate: 0.001
    weight_decay: 1e-05
    batch_size: 32
    first_steps: 10
    refit_steps: 3
    recent_share: 0.5
    recent_rows: 5000
  termination_head:
    learning_rate: 0.001
    weight_decay: 0.0
    batch_size: 256
    epochs: 3
    patience: 20
    refit_epochs: 2
    refit_patience: 3
    hidden:
    - 64
    min_terminal_rows: 20
    min_terminal_share: 0.0
  refit:
    every: 20
    max_rows: 50000
    holdout_every: 10
  rerouting:
    growth: 2.0
  imagination:
    rows: 25
    rounds: 4
    share: 0.5
  guard:
    max_error_ratio: 1.0
  slow_reward:
    min_unexplained: 0.1
    min_correlation: 0.99
    horizon: 100.0
    max_change: 10.0
  calibrate: true
  calibration:
    steps: 120
    initial_steps: 30
  stats_window_size: 10
