# How much of MC-WM's gain over target SAC is its second update a step: 3 runs.
title: The second update
tasks: {HalfCheetah: MCWM/HalfCheetahGravity-v5}
seeds: [101, 102, 103]
methods:
  mcwm: {borrowed: true}
  target_sac, two updates: {algo: target_sac, hyperparams: {gradient_steps: 2}}
  target_sac: {borrowed: true}
reference: [mcwm, "target_sac, two updates"]
