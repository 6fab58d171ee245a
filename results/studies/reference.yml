# The published table: 72 runs.
title: The reference study
tasks:
  HalfCheetah: MCWM/HalfCheetahGravity-v5
  Walker: MCWM/WalkerFriction-v5
  Ant: MCWM/AntBroken-v5
seeds: [101, 102, 103]
methods: [mcwm_plus, mcwm, residual_core, mbpo, darc, target_sac, sim_sac, sac]
reference: [mcwm_plus, mcwm]
