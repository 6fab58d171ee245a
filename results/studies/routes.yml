# Both forced routes on Ant, where the paper finds that the route matters: 6 runs.
title: Forced routes on Ant
tasks: {Ant: MCWM/AntBroken-v5}
seeds: [101, 102, 103]
methods:
  mcwm: {borrowed: true}
  forced direct: {algo: mcwm, hyperparams: {route: direct}}
  forced residual: {algo: mcwm, hyperparams: {route: residual}}
