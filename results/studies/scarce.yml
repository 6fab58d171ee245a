# 2,000 target training steps, at most 2,000 validation steps and at most 100,000 simulator steps: 60 runs.
title: Scarce steps
tasks:
  HalfCheetah: MCWM/HalfCheetahGravity-v5
  Walker: MCWM/WalkerFriction-v5
  Ant: MCWM/AntBroken-v5
  Hopper, small foot: {env: MCWM/Hopper-v5, env_kwargs: {shift: {limb_size: {foot: 0.6}}}}
seeds: [101, 102, 103]
n_timesteps: 2_000
hyperparams: {log_every: 100, validation: {episodes: 1, checkpoints: 2}}
methods:
  mcwm_sysid:
  mcwm_plus: {hyperparams: {initial_steps: 300, sim_steps: 100_000}}
  finetune_sac: {hyperparams: {initial_steps: 300, sim_steps: 100_000}}
  randomized_sac: {hyperparams: {n_timesteps: 100_000}}
  pooled_sac: {hyperparams: {initial_steps: 300, sim_steps: 4_800, sim_ratio: 56}}
reference: mcwm_sysid
share_simulator_phases: true
