format_version: 2
algo: target_sac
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
  episodes: 20
  first_seed: 20000
  max_steps: 10000
hyperparams:
  initial_steps: 60
  learning_starts: 10
  stats_window_size: 10
  batch_size: 16
  policy_kwargs:
    net_arch:
    - 16
  validation:
    episodes: 1
    checkpoints: 2
  gamma: 0.99
