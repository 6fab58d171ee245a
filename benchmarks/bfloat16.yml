# Whether the lower precision costs return, with enough seeds for an interval.
title: bfloat16 against float32
tasks: [MCWM/WalkerFriction-v5]
seeds: {first: 0, count: 8}
methods:
  bfloat16: {algo: mcwm, hyperparams: {precision: bfloat16}}
  float32: {algo: mcwm, hyperparams: {precision: float32}}
quick: true
