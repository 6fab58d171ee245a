format_version: 2
algo: randomized_sac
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
  initial_steps: 0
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
  annealing: 0.95
  env_is_simulator: true
  self_randomizing: false
  stats_window_size: 10
