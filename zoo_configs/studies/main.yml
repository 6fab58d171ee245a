# The paper's main table: 180 runs.
title: MC-WM against its controls
tasks: [MCWM/HalfCheetahGravity-v5, MCWM/WalkerFriction-v5, MCWM/AntBroken-v5]
seeds: {first: 101, count: 10}
methods: [mcwm, residual_core, mbpo, darc, target_sac, sim_sac]
reference: mcwm
