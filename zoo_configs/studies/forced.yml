# The paper's routing study: 60 runs. The automatic ones are the main study's, so run both into one folder.
title: Forced routes
tasks: [MCWM/HalfCheetahGravity-v5, MCWM/WalkerFriction-v5, MCWM/AntBroken-v5]
seeds: {first: 101, count: 10}
methods:
  automatic: {algo: mcwm, borrowed: true}
  forced direct: {algo: mcwm, hyperparams: {route: direct}}
  forced residual: {algo: mcwm, hyperparams: {route: residual}}
reference: automatic
