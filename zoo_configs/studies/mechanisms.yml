# The paper's mechanism study: 240 runs. Its text does not name the eight arms, so these are our choice.
title: Mechanisms
tasks: [MCWM/HalfCheetahGravity-v5, MCWM/WalkerFriction-v5, MCWM/AntBroken-v5]
seeds: {first: 101, count: 10}
methods:
  full: {algo: mcwm}
  no confidence: {algo: mcwm, hyperparams: {confidence: null}}
  no predicates: {algo: mcwm, hyperparams: {predicates: false}}
  no violation cost: {algo: mcwm, hyperparams: {violation_cost: null}}
  no restoration: {algo: mcwm, hyperparams: {restoration: null}}
  no actor route: {algo: mcwm, hyperparams: {actor_route: null}}
  no weighted refits: {algo: mcwm, hyperparams: {residual: {weighted_refits: null}}}
  no routing: {algo: mcwm, hyperparams: {route: residual}}
reference: full
contrast: method minus reference
