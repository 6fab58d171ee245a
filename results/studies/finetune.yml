# How much of the lead of mcwm_plus comes from training in the simulator first: 9 runs.
title: Fine-tuning at the paper's budget
tasks:
  HalfCheetah: MCWM/HalfCheetahGravity-v5
  Walker: MCWM/WalkerFriction-v5
  Ant: MCWM/AntBroken-v5
seeds: [101, 102, 103]
methods:
  mcwm_plus: {borrowed: true}
  finetune_sac:
