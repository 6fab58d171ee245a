# The settings that format 1 of a run's config spelt out, by agent. A study's cell goes by each of these, and
# by a later setting only where it is off its default. Never edit this file: every stored cell depends on it.
run: [
  format_version, algo, env, seed, n_timesteps, sim_env, sim_data, target_data, device, num_threads,
  checkpoint_seconds, test.episodes, test.first_seed, test.max_steps
]
EnsembleSAC: [
  initial_steps, learning_starts, violation_key, log_every, validation.episodes, validation.first_seed,
  validation.max_steps, validation.checkpoints, learning_rate, buffer_size, batch_size, tau, gamma,
  train_freq, gradient_steps, ent_coef, target_entropy, policy_kwargs.net_arch.pi,
  policy_kwargs.net_arch.qf, policy_kwargs.n_critics, policy_kwargs.activation_fn, budget, precision,
  learner.policy_delay, learner.critic_spread_penalty, learner.actor_pessimism, learner.cloning_weight,
  learner.min_ent_coef, learner.max_ent_coef, learner.reward_scale_rate, restoration, env_is_simulator
]
DARC: [
  initial_steps, learning_starts, violation_key, log_every, validation.episodes, validation.first_seed,
  validation.max_steps, validation.checkpoints, learning_rate, buffer_size, batch_size, tau, gamma,
  train_freq, gradient_steps, ent_coef, target_entropy, policy_kwargs.net_arch.pi,
  policy_kwargs.net_arch.qf, policy_kwargs.n_critics, policy_kwargs.activation_fn, budget, precision,
  learner.policy_delay, learner.critic_spread_penalty, learner.actor_pessimism, learner.cloning_weight,
  learner.min_ent_coef, learner.max_ent_coef, learner.reward_scale_rate, restoration, sim_steps,
  classifier.hidden, classifier.noise, classifier.learning_rate, classifier.warm_up
]
MBPO: [
  initial_steps, learning_starts, violation_key, log_every, validation.episodes, validation.first_seed,
  validation.max_steps, validation.checkpoints, learning_rate, buffer_size, batch_size, tau, gamma,
  train_freq, gradient_steps, ent_coef, target_entropy, policy_kwargs.net_arch.pi,
  policy_kwargs.net_arch.qf, policy_kwargs.n_critics, policy_kwargs.activation_fn, budget, precision,
  learner.policy_delay, learner.critic_spread_penalty, learner.actor_pessimism, learner.cloning_weight,
  learner.min_ent_coef, learner.max_ent_coef, learner.reward_scale_rate, restoration, termination,
  split.selection, split.calibration, ensemble.learning_rate, ensemble.weight_decay, ensemble.batch_size,
  ensemble.epochs, ensemble.patience, ensemble.refit_epochs, ensemble.refit_patience, ensemble.members,
  ensemble.hidden, ensemble.min_log_variance, ensemble.max_log_variance, ensemble.bound_penalty,
  termination_head.learning_rate, termination_head.weight_decay, termination_head.batch_size,
  termination_head.epochs, termination_head.patience, termination_head.refit_epochs,
  termination_head.refit_patience, termination_head.hidden, termination_head.min_terminal_rows, refit.every,
  refit.max_rows, refit.holdout_every, imagination.every, imagination.rows, imagination.min_weight
]
MCWM: [
  initial_steps, learning_starts, violation_key, log_every, validation.episodes, validation.first_seed,
  validation.max_steps, validation.checkpoints, learning_rate, buffer_size, batch_size, tau, gamma,
  train_freq, gradient_steps, ent_coef, target_entropy, policy_kwargs.net_arch.pi,
  policy_kwargs.net_arch.qf, policy_kwargs.n_critics, policy_kwargs.activation_fn, budget, precision,
  learner.policy_delay, learner.critic_spread_penalty, learner.actor_pessimism, learner.cloning_weight,
  learner.min_ent_coef, learner.max_ent_coef, learner.reward_scale_rate, restoration.min_gain,
  restoration.max_extra_violations, termination, split.selection, split.calibration, ensemble.learning_rate,
  ensemble.weight_decay, ensemble.batch_size, ensemble.epochs, ensemble.patience, ensemble.refit_epochs,
  ensemble.refit_patience, ensemble.members, ensemble.hidden, ensemble.min_log_variance,
  ensemble.max_log_variance, ensemble.bound_penalty, termination_head.learning_rate,
  termination_head.weight_decay, termination_head.batch_size, termination_head.epochs,
  termination_head.patience, termination_head.refit_epochs, termination_head.refit_patience,
  termination_head.hidden, termination_head.min_terminal_rows, refit.every, refit.max_rows,
  refit.holdout_every, imagination.every, imagination.rows, imagination.min_weight, route,
  residual.learning_rate, residual.weight_decay, residual.batch_size, residual.epochs, residual.patience,
  residual.refit_epochs, residual.refit_patience, residual.backend, residual.dense_hidden,
  residual.max_features, residual.ridge, residual.threshold, residual.additions.frequencies,
  residual.additions.rounds, residual.additions.proposals, residual.additions.min_gain,
  residual.additions.max_coefficient, residual.remainder_hidden, residual.reward_hidden,
  residual.weighted_refits.recent, residual.weighted_refits.neighbours, residual.weighted_refits.floor,
  sim_steps, predicates, confidence.hidden, confidence.learning_rate, confidence.tau, confidence.gamma,
  confidence.rows, confidence.steps, confidence.batch_size, confidence.initial_error_scale,
  confidence.error_scale_rate, confidence.min_error_scale, confidence.diagnostic_rows, violation_cost.final,
  violation_cost.start, actor_route.min_ratio, actor_route.max_ratio, actor_route.imagined_share
]
MCWMPlus: [
  initial_steps, learning_starts, violation_key, log_every, validation.episodes, validation.first_seed,
  validation.max_steps, validation.checkpoints, learning_rate, buffer_size, batch_size, tau, gamma,
  train_freq, gradient_steps, ent_coef, target_entropy, policy_kwargs.net_arch.pi,
  policy_kwargs.net_arch.qf, policy_kwargs.n_critics, policy_kwargs.activation_fn, policy_kwargs.layer_norm,
  budget, precision, learner.policy_delay, learner.critic_spread_penalty, learner.actor_pessimism,
  learner.cloning_weight, learner.min_ent_coef, learner.max_ent_coef, learner.reward_scale_rate,
  restoration.min_gain, restoration.max_extra_violations, annealing, sim_steps, sim_random_steps,
  sim_gradient_steps, pretrained, route, termination, violation_budget, violation_cost.initial,
  violation_cost.lowest, violation_cost.highest, violation_cost.rate, ensemble.members, ensemble.hidden,
  ensemble.min_log_variance, ensemble.max_log_variance, ensemble.bound_penalty, ensemble.learning_rate,
  ensemble.weight_decay, ensemble.batch_size, ensemble.first_steps, ensemble.refit_steps,
  ensemble.recent_share, ensemble.recent_rows, residual.learning_rate, residual.weight_decay,
  residual.batch_size, residual.epochs, residual.patience, residual.refit_epochs, residual.refit_patience,
  residual.backend, residual.dense_hidden, residual.max_features, residual.ridge, residual.threshold,
  residual.additions.frequencies, residual.additions.rounds, residual.additions.proposals,
  residual.additions.min_gain, residual.additions.max_coefficient, residual.remainder_hidden,
  residual.reward_hidden, residual.weighted_refits.recent, residual.weighted_refits.neighbours,
  residual.weighted_refits.floor, termination_head.learning_rate, termination_head.weight_decay,
  termination_head.batch_size, termination_head.epochs, termination_head.patience,
  termination_head.refit_epochs, termination_head.refit_patience, termination_head.hidden,
  termination_head.min_terminal_rows, refit.every, refit.max_rows, refit.holdout_every, rerouting.growth,
  imagination.rows, imagination.rounds, imagination.share, guard.max_error_ratio,
  slow_reward.min_unexplained, slow_reward.min_correlation, slow_reward.horizon, slow_reward.max_change
]
SAC: [
  initial_steps, learning_starts, violation_key, log_every, validation.episodes, validation.first_seed,
  validation.max_steps, validation.checkpoints, learning_rate, buffer_size, batch_size, tau, gamma,
  train_freq, gradient_steps, replay_buffer_kwargs, optimize_memory_usage, n_steps, ent_coef,
  target_update_interval, target_entropy, use_sde, sde_sample_freq, use_sde_at_warmup, stats_window_size,
  policy_kwargs
]
TQC: [
  initial_steps, learning_starts, violation_key, log_every, validation.episodes, validation.first_seed,
  validation.max_steps, validation.checkpoints, learning_rate, buffer_size, batch_size, tau, gamma,
  train_freq, gradient_steps, replay_buffer_kwargs, optimize_memory_usage, n_steps, ent_coef,
  target_update_interval, target_entropy, top_quantiles_to_drop_per_net, use_sde, sde_sample_freq,
  use_sde_at_warmup, stats_window_size, policy_kwargs
]
CrossQ: [
  initial_steps, learning_starts, violation_key, log_every, validation.episodes, validation.first_seed,
  validation.max_steps, validation.checkpoints, learning_rate, buffer_size, batch_size, gamma, train_freq,
  gradient_steps, replay_buffer_kwargs, optimize_memory_usage, n_steps, ent_coef, target_entropy,
  policy_delay, use_sde, sde_sample_freq, use_sde_at_warmup, stats_window_size, policy_kwargs
]
