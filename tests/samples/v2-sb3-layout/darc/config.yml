format_version: 2
algo: darc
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
    n_critics: 3
    activation_fn: relu
  budget: null
  precision: float32
  scaling: true
  learner:
    policy_delay: 2
    critic_spread_penalty: 0.01
    actor_pessimism: 2.0
    cloning_weight: 0.001
    min_ent_coef: 0.01
    max_ent_coef: 0.6
    reward_scale_rate: 0.01
  restoration: null
  sim_steps: null
  classifier:
    hidden:
    - 32
    noise: 1.0
    learning_rate: 0.0003
    warm_up: 5
  stats_window_size: 10
