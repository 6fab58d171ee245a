# MCWMPlus, and each of its parts taken away: 270 runs.
title: Mechanisms of MCWMPlus
tasks: [MCWM/HalfCheetahGravity-v5, MCWM/WalkerFriction-v5, MCWM/AntBroken-v5]
seeds: {first: 101, count: 10}
methods:
  full: {algo: mcwm_plus}
  no carried policy: {algo: mcwm_plus, hyperparams: {guard: {max_error_ratio: 0}}}
  no imagination: {algo: mcwm_plus, hyperparams: {imagination: {share: 0}}}
  with layer norm: {algo: mcwm_plus, hyperparams: {policy_kwargs: {layer_norm: true}}}
  no recent rows: {algo: mcwm_plus, hyperparams: {ensemble: {recent_share: 0}}}
  no rerouting: {algo: mcwm_plus, hyperparams: {rerouting: null}}
  no slow reward: {algo: mcwm_plus, hyperparams: {slow_reward: null}}
  no violation cost: {algo: mcwm_plus, hyperparams: {violation_budget: null}}
  no restoration: {algo: mcwm_plus, hyperparams: {restoration: null}}
reference: full
contrast: method minus reference
