# Nine quick runs, to try a study and its report in a few minutes. Its figures mean nothing.
title: A small study
tasks: [MCWM/WalkerFriction-v5]
seeds: [0, 1, 2]
methods: [mcwm, mbpo, target_sac]
quick: true
