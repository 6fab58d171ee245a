format_version: 1
algo: target_sac
env: MCWM/HalfCheetah-v5
seed: 0
n_timesteps: 50000
env_kwargs:
  shift:
    joint_range: 0.5
sim_env: null
sim_env_kwargs: {}
sim_data: null
target_data: null
device: cpu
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
  buffer_size: 1000000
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
  budget: null
  precision: float32
  learner:
    policy_delay: 2
    critic_spread_penalty: 0.01
    actor_pessimism: 2.0
    cloning_weight: 0.001
    min_ent_coef: 0.01
    max_ent_coef: 0.6
    reward_scale_rate: 0.01
  restoration: null
  env_is_simulator: false
  stats_window_size: 10
