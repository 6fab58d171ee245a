# The paper's back-end study: 60 runs on the residual route.
title: Residual back ends
tasks: [MCWM/HalfCheetahGravity-v5, MCWM/WalkerFriction-v5, MCWM/AntBroken-v5]
seeds: {first: 101, count: 10}
methods:
  sparse: {algo: mcwm, hyperparams: {route: residual}}
  dense: {algo: mcwm, hyperparams: {route: residual, residual: {backend: dense}}}
reference: sparse
contrast: method minus reference
