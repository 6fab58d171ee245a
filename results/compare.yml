# The tiny runs of `python -m results.compare`. Each reaches every phase of its method: fits, refits, the
# termination head, imagination, the violation cost, validation and restoration. A method that is not listed
# takes the settings of sac.
sac: &protocol
  n_timesteps: 300
  initial_steps: 150
  learning_starts: 20
  batch_size: 32
  buffer_size: 1000
  log_every: 25
  policy_kwargs: {net_arch: [16, 16]}
  validation: {episodes: 1, checkpoints: 3}
  test: {episodes: 2}
sim_sac: {<<: *protocol, initial_steps: 0, learning_starts: 170}
darc: {<<: *protocol, classifier: {warm_up: 20}}
mbpo: &models
  <<: *protocol
  ensemble: {hidden: [16, 16], epochs: 4, refit_epochs: 2}
  termination_head: {epochs: 4, refit_epochs: 2, min_terminal_rows: 2}
  refit: {every: 50}
  imagination: {every: 25, rows: 50}
mcwm: &routed
  <<: *models
  sim_steps: 200
  residual: {epochs: 4, refit_epochs: 2}
  confidence: {hidden: [16], steps: 5}
residual_core: *routed
mcwm_plus: &plus
  <<: *models
  initial_steps: 100
  sim_steps: 200
  sim_random_steps: 100
  ensemble: {hidden: [16, 16], batch_size: 32, first_steps: 20, refit_steps: 5}
  residual: {epochs: 4, refit_epochs: 2}
  imagination: {rows: 50}
mcwm_sysid: {<<: *plus, calibration: {steps: 200, initial_steps: 50}}
finetune_sac: {<<: *protocol, initial_steps: 100, sim_steps: 200, sim_random_steps: 100}
randomized_sac: {<<: *protocol, initial_steps: 0, learning_starts: 170}
par: {<<: *protocol, sim_ratio: 2, encoder: {hidden: [16], features: 8}}
vgdf: {<<: *protocol, sim_ratio: 2, refit_every: 50, ensemble: {hidden: [16], first_steps: 20, refit_steps: 5}}
h2o: {<<: *protocol, sim_ratio: 2, classifier: {hidden: [16]}}
