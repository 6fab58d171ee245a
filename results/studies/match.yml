# The exact-match check on a task that routes the other way: 2 runs.
title: Forced routes on one Walker seed
tasks: {Walker: MCWM/WalkerFriction-v5}
seeds: [101]
methods:
  mcwm: {borrowed: true}
  forced direct: {algo: mcwm, hyperparams: {route: direct}}
  forced residual: {algo: mcwm, hyperparams: {route: residual}}
