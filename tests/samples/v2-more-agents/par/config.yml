format_version: 2
algo: par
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
  learning_rate: 0.0003
  tau: 0.005
  target_update_interval: 1
  gamma: 0.99
  ent_coef: 0.2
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
  learner:
    policy_delay: 1
    ent_coef_delay: 1
    critic_spread_penalty: 0.0
    actor_pessimism: 0.7071067811865476
    cloning_weight: 0.0
    min_ent_coef: 0.0001
    max_ent_coef: 10.0
    reward_scale_rate: 0.0
  buffer_size: 5000
  batch_size: 16
  train_freq: 1
  gradient_steps: 1
  n_steps: 1
  offline_steps: null
  budget: null
  precision: float32
  scaling: false
  restoration: null
  sim_ratio: 1
  sim_steps: null
  sim_action_noise: 0.0
  penalty: 0.5
  encoder:
    hidden:
    - 16
    features: 8
    learning_rate: 0.0003
    batch_size: 64
    tau: 0.005
    steps: 20
  stats_window_size: 10
