# ODRL's online protocol on its 80 MuJoCo tasks: 2,000 runs of a million updates each. Copy it and keep the
# tasks that you need. The report scales returns by ODRL's references, which hold only roughly for v5 bodies.
title: ODRL's tasks
seeds: {first: 101, count: 5}
n_timesteps: 100_000
hyperparams:
  initial_steps: 500
  learning_starts: 0
  gradient_steps: 1
  restoration: null
  validation: {episodes: 10, checkpoints: 100}
methods:
  par: {hyperparams: &ten_to_one {sim_ratio: 10, sim_action_noise: 0.2}}
  vgdf: {hyperparams: *ten_to_one}
  darc: {hyperparams: {sim_ratio: 10, sim_action_noise: 0.2, classifier: {warm_up: 100_000}}}
  pooled_sac: {hyperparams: *ten_to_one}
  finetune_sac: {hyperparams: {sim_steps: 1_000_000, sim_gradient_steps: 1}}
reference: pooled_sac
contrast: method minus reference
tasks:
  HalfCheetah-friction-0.1: MCWM/ODRL-HalfCheetah-friction-0.1-v5
  HalfCheetah-friction-0.5: MCWM/ODRL-HalfCheetah-friction-0.5-v5
  HalfCheetah-friction-2.0: MCWM/ODRL-HalfCheetah-friction-2.0-v5
  HalfCheetah-friction-5.0: MCWM/ODRL-HalfCheetah-friction-5.0-v5
  HalfCheetah-gravity-0.1: MCWM/ODRL-HalfCheetah-gravity-0.1-v5
  HalfCheetah-gravity-0.5: MCWM/ODRL-HalfCheetah-gravity-0.5-v5
  HalfCheetah-gravity-2.0: MCWM/ODRL-HalfCheetah-gravity-2.0-v5
  HalfCheetah-gravity-5.0: MCWM/ODRL-HalfCheetah-gravity-5.0-v5
  HalfCheetah-kinematic-footjnt-easy: MCWM/ODRL-HalfCheetah-kinematic-footjnt-easy-v5
  HalfCheetah-kinematic-footjnt-medium: MCWM/ODRL-HalfCheetah-kinematic-footjnt-medium-v5
  HalfCheetah-kinematic-footjnt-hard: MCWM/ODRL-HalfCheetah-kinematic-footjnt-hard-v5
  HalfCheetah-kinematic-thighjnt-easy: MCWM/ODRL-HalfCheetah-kinematic-thighjnt-easy-v5
  HalfCheetah-kinematic-thighjnt-medium: MCWM/ODRL-HalfCheetah-kinematic-thighjnt-medium-v5
  HalfCheetah-kinematic-thighjnt-hard: MCWM/ODRL-HalfCheetah-kinematic-thighjnt-hard-v5
  HalfCheetah-morph-torso-easy: MCWM/ODRL-HalfCheetah-morph-torso-easy-v5
  HalfCheetah-morph-torso-medium: MCWM/ODRL-HalfCheetah-morph-torso-medium-v5
  HalfCheetah-morph-torso-hard: MCWM/ODRL-HalfCheetah-morph-torso-hard-v5
  HalfCheetah-morph-thigh-easy: MCWM/ODRL-HalfCheetah-morph-thigh-easy-v5
  HalfCheetah-morph-thigh-medium: MCWM/ODRL-HalfCheetah-morph-thigh-medium-v5
  HalfCheetah-morph-thigh-hard: MCWM/ODRL-HalfCheetah-morph-thigh-hard-v5
  Hopper-friction-0.1: MCWM/ODRL-Hopper-friction-0.1-v5
  Hopper-friction-0.5: MCWM/ODRL-Hopper-friction-0.5-v5
  Hopper-friction-2.0: MCWM/ODRL-Hopper-friction-2.0-v5
  Hopper-friction-5.0: MCWM/ODRL-Hopper-friction-5.0-v5
  Hopper-gravity-0.1: MCWM/ODRL-Hopper-gravity-0.1-v5
  Hopper-gravity-0.5: MCWM/ODRL-Hopper-gravity-0.5-v5
  Hopper-gravity-2.0: MCWM/ODRL-Hopper-gravity-2.0-v5
  Hopper-gravity-5.0: MCWM/ODRL-Hopper-gravity-5.0-v5
  Hopper-kinematic-footjnt-easy: MCWM/ODRL-Hopper-kinematic-footjnt-easy-v5
  Hopper-kinematic-footjnt-medium: MCWM/ODRL-Hopper-kinematic-footjnt-medium-v5
  Hopper-kinematic-footjnt-hard: MCWM/ODRL-Hopper-kinematic-footjnt-hard-v5
  Hopper-kinematic-legjnt-easy: MCWM/ODRL-Hopper-kinematic-legjnt-easy-v5
  Hopper-kinematic-legjnt-medium: MCWM/ODRL-Hopper-kinematic-legjnt-medium-v5
  Hopper-kinematic-legjnt-hard: MCWM/ODRL-Hopper-kinematic-legjnt-hard-v5
  Hopper-morph-foot-easy: MCWM/ODRL-Hopper-morph-foot-easy-v5
  Hopper-morph-foot-medium: MCWM/ODRL-Hopper-morph-foot-medium-v5
  Hopper-morph-foot-hard: MCWM/ODRL-Hopper-morph-foot-hard-v5
  Hopper-morph-torso-easy: MCWM/ODRL-Hopper-morph-torso-easy-v5
  Hopper-morph-torso-medium: MCWM/ODRL-Hopper-morph-torso-medium-v5
  Hopper-morph-torso-hard: MCWM/ODRL-Hopper-morph-torso-hard-v5
  Walker2d-friction-0.1: MCWM/ODRL-Walker2d-friction-0.1-v5
  Walker2d-friction-0.5: MCWM/ODRL-Walker2d-friction-0.5-v5
  Walker2d-friction-2.0: MCWM/ODRL-Walker2d-friction-2.0-v5
  Walker2d-friction-5.0: MCWM/ODRL-Walker2d-friction-5.0-v5
  Walker2d-gravity-0.1: MCWM/ODRL-Walker2d-gravity-0.1-v5
  Walker2d-gravity-0.5: MCWM/ODRL-Walker2d-gravity-0.5-v5
  Walker2d-gravity-2.0: MCWM/ODRL-Walker2d-gravity-2.0-v5
  Walker2d-gravity-5.0: MCWM/ODRL-Walker2d-gravity-5.0-v5
  Walker2d-kinematic-footjnt-easy: MCWM/ODRL-Walker2d-kinematic-footjnt-easy-v5
  Walker2d-kinematic-footjnt-medium: MCWM/ODRL-Walker2d-kinematic-footjnt-medium-v5
  Walker2d-kinematic-footjnt-hard: MCWM/ODRL-Walker2d-kinematic-footjnt-hard-v5
  Walker2d-kinematic-thighjnt-easy: MCWM/ODRL-Walker2d-kinematic-thighjnt-easy-v5
  Walker2d-kinematic-thighjnt-medium: MCWM/ODRL-Walker2d-kinematic-thighjnt-medium-v5
  Walker2d-kinematic-thighjnt-hard: MCWM/ODRL-Walker2d-kinematic-thighjnt-hard-v5
  Walker2d-morph-torso-easy: MCWM/ODRL-Walker2d-morph-torso-easy-v5
  Walker2d-morph-torso-medium: MCWM/ODRL-Walker2d-morph-torso-medium-v5
  Walker2d-morph-torso-hard: MCWM/ODRL-Walker2d-morph-torso-hard-v5
  Walker2d-morph-leg-easy: MCWM/ODRL-Walker2d-morph-leg-easy-v5
  Walker2d-morph-leg-medium: MCWM/ODRL-Walker2d-morph-leg-medium-v5
  Walker2d-morph-leg-hard: MCWM/ODRL-Walker2d-morph-leg-hard-v5
  # Ant's 78 contact forces would make up three quarters of what the methods' models must predict.
  Ant-friction-0.1: {env: MCWM/ODRL-Ant-friction-0.1-v5, env_kwargs: &without_contacts {include_cfrc_ext_in_observation: false}}
  Ant-friction-0.5: {env: MCWM/ODRL-Ant-friction-0.5-v5, env_kwargs: *without_contacts}
  Ant-friction-2.0: {env: MCWM/ODRL-Ant-friction-2.0-v5, env_kwargs: *without_contacts}
  Ant-friction-5.0: {env: MCWM/ODRL-Ant-friction-5.0-v5, env_kwargs: *without_contacts}
  Ant-gravity-0.1: {env: MCWM/ODRL-Ant-gravity-0.1-v5, env_kwargs: *without_contacts}
  Ant-gravity-0.5: {env: MCWM/ODRL-Ant-gravity-0.5-v5, env_kwargs: *without_contacts}
  Ant-gravity-2.0: {env: MCWM/ODRL-Ant-gravity-2.0-v5, env_kwargs: *without_contacts}
  Ant-gravity-5.0: {env: MCWM/ODRL-Ant-gravity-5.0-v5, env_kwargs: *without_contacts}
  Ant-kinematic-hipjnt-easy: {env: MCWM/ODRL-Ant-kinematic-hipjnt-easy-v5, env_kwargs: *without_contacts}
  Ant-kinematic-hipjnt-medium: {env: MCWM/ODRL-Ant-kinematic-hipjnt-medium-v5, env_kwargs: *without_contacts}
  Ant-kinematic-hipjnt-hard: {env: MCWM/ODRL-Ant-kinematic-hipjnt-hard-v5, env_kwargs: *without_contacts}
  Ant-kinematic-anklejnt-easy: {env: MCWM/ODRL-Ant-kinematic-anklejnt-easy-v5, env_kwargs: *without_contacts}
  Ant-kinematic-anklejnt-medium: {env: MCWM/ODRL-Ant-kinematic-anklejnt-medium-v5, env_kwargs: *without_contacts}
  Ant-kinematic-anklejnt-hard: {env: MCWM/ODRL-Ant-kinematic-anklejnt-hard-v5, env_kwargs: *without_contacts}
  Ant-morph-alllegs-easy: {env: MCWM/ODRL-Ant-morph-alllegs-easy-v5, env_kwargs: *without_contacts}
  Ant-morph-alllegs-medium: {env: MCWM/ODRL-Ant-morph-alllegs-medium-v5, env_kwargs: *without_contacts}
  Ant-morph-alllegs-hard: {env: MCWM/ODRL-Ant-morph-alllegs-hard-v5, env_kwargs: *without_contacts}
  Ant-morph-halflegs-easy: {env: MCWM/ODRL-Ant-morph-halflegs-easy-v5, env_kwargs: *without_contacts}
  Ant-morph-halflegs-medium: {env: MCWM/ODRL-Ant-morph-halflegs-medium-v5, env_kwargs: *without_contacts}
  Ant-morph-halflegs-hard: {env: MCWM/ODRL-Ant-morph-halflegs-hard-v5, env_kwargs: *without_contacts}
