"""The order of an agent's work: steps in the env, then the fits, updates and validation that they are due."""

import time
import warnings
from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import configure_logger

from mcwm_agents.errors import InputError, naming_step
from mcwm_agents.interaction.logs import log_measured
from mcwm_agents.nn.precision import emulates

if TYPE_CHECKING:
    from mcwm_agents.agents.ensemble_sac import EnsembleSAC

# So many updates a step are more likely to have been meant for a whole episode.
MANY_UPDATES = 50


def plan(agent: "EnsembleSAC", steps: int) -> None:
    """Set the end of the schedules for a call of `learn`."""
    config, progress = agent.config, agent._progress
    budget = config.budget or progress.taken + steps
    if budget < config.initial_steps:
        raise InputError(
            f"{budget:,} steps end within the initial phase of {config.initial_steps:,}: take more, "
            "lower initial_steps, or pass the total as `budget` to learn in pieces"
        )
    horizon = max(budget - config.initial_steps, 1)
    if progress.taken and horizon != progress.horizon:
        agent._validator.extend(max(progress.online_step, 0))
    progress.horizon = horizon
    for text in () if is_offline(agent, steps) else _surprises(agent, budget):
        warnings.warn(text, stacklevel=3)


def is_offline(agent: "EnsembleSAC", steps: int) -> bool:
    return steps == 0 and agent._progress.logged_rows > 0 and not agent._progress.taken


def _surprises(agent: "EnsembleSAC", budget: int) -> list[str]:
    config, found = agent.config, []
    if not agent._progress.learns_at(budget - config.initial_steps):
        found.append(
            f"the policy will not be trained: {budget:,} steps end before "
            f"initial_steps + learning_starts ({config.initial_steps:,} + {config.learning_starts:,})"
        )
    elif config.validation is not None and agent._target.validation.env is None:
        lacking = "validation" + " or restoration" * (config.restoration is not None)
        found.append(f"no {lacking}: pass `eval_env`, or `validation=None`")
    if emulates(agent.actor.net.dtype, agent.device):
        found.append("this CPU emulates bfloat16, so precision='float32' is faster")
    if config.round_episodes and config.gradient_steps >= MANY_UPDATES:
        found.append(f"gradient_steps={config.gradient_steps} counts updates for each step of an episode")
    return found


def begin(
    agent: "EnsembleSAC", steps: int, callback: MaybeCallback, afresh: bool, log_name: str, progress_bar: bool
) -> BaseCallback:
    """What SB3 does before its loop, except that the env is not reset until a step is to be taken."""
    agent.start_time = time.time_ns()
    if agent.ep_info_buffer is None or afresh:
        agent.ep_info_buffer, agent.ep_success_buffer = (deque(maxlen=agent._stats_window_size) for _ in "ab")
    noise = getattr(agent.action_noise, "base_noise", agent.action_noise)
    if noise is not None:
        if getattr(agent.action_noise, "n_envs", 1) != agent.n_envs:
            agent.action_noise = noise if agent.n_envs == 1 else VectorizedActionNoise(noise, agent.n_envs)
        assert agent.action_noise is not None
        agent.action_noise.reset()
    if afresh:
        agent.num_timesteps = agent._episode_num = 0
        agent._last_obs, agent._violations.recent = None, []
    agent._num_timesteps_at_start, agent._total_timesteps = agent.num_timesteps, agent.num_timesteps + steps
    if not agent._custom_logger:
        agent._logger = configure_logger(agent.verbose, agent.tensorboard_log, log_name, afresh)
    return agent._init_callback(callback, progress_bar)


def run_online(agent: "EnsembleSAC", callback: BaseCallback, log_interval: int | None) -> None:
    while agent.num_timesteps < agent._total_timesteps:
        if not agent._collector.collect(agent, callback, log_interval).continue_training:
            break
        catch_up(agent)
    if agent.config.round_episodes:
        # A plant in real time does not wait for the next call.
        agent._last_obs = None


def catch_up(agent: "EnsembleSAC") -> None:
    """Do all that the stored steps are due, for each in turn, as if the agent had paused after each."""
    progress, config, logs = agent._progress, agent.config, False
    while True:
        if progress.owes_after_step:
            agent._on_step()
        if progress.owes_updates:
            agent.train(progress.gradient_steps, config.batch_size)
            logs |= progress.online_step % config.log_every < config.round_steps
        if not progress.waiting:
            break
        agent._admit_step()
    if _validate_if_due(agent) or logs:
        agent.dump_logs()


def score_zero_shot(agent: "EnsembleSAC") -> None:
    """Play a validation round with the simulator's policy, if that is asked for and still possible."""
    validator, progress = agent._validator, agent._progress
    wanted = agent._simulator_phase is not None and agent._simulator_phase.config.zero_shot
    if wanted and validator.zero_shot is None and not (progress.taken or progress.offline_steps):
        validator.zero_shot = _play(agent) | {"target_access": validator.steps}
        log_measured(agent.logger, "zero_shot", validator.zero_shot)
        agent.logger.dump(agent.num_timesteps)


def _play(agent: "EnsembleSAC") -> dict[str, Any]:
    target = agent._target
    assert target.validation.env is not None
    with naming_step(agent._progress.steps):
        return agent._validator.play(
            agent.policy.act, target.validation.env, target.violated, agent._violations.longest, agent._timer
        )


def _validate_if_due(agent: "EnsembleSAC") -> bool:
    validator, target, progress = agent._validator, agent._target, agent._progress
    env, rule, final = (
        target.validation.env,
        agent.config.restoration,
        progress.online_step >= progress.horizon,
    )
    # A shared env is in use until its episode ends, or until training does.
    is_free = not target.validation.is_shared or agent._last_obs is None or final
    progress.owes_validation = (
        env is not None and is_free and validator.due(progress.online_step, progress.horizon)
    )
    if not progress.owes_validation:
        return False
    assert target.env is not None
    if target.validation.is_shared:
        agent._last_obs = None
    elif target.validation.follow_edits(target.env):
        validator.mark_stale()
    train_steps = agent.access["target_train"] + agent.access.get("target_logged", 0)
    actor = None if rule is None else agent.actor
    validator.record(_play(agent), progress.online_step, train_steps, agent._violations.total, actor)
    progress.owes_validation = False
    log_measured(agent.logger, "validation", validator.curve[-1])
    if final and agent.num_timesteps >= agent._total_timesteps:
        validator.restore(agent.actor, rule, partial(_play, agent))
    return True


def run_offline(agent: "EnsembleSAC", callback: BaseCallback) -> None:
    """Learn from the logged rows alone. The env is neither reset nor stepped, and the logs count rounds."""
    progress, config = agent._progress, agent.config
    agent._fit_units()
    for step in agent._timer.track(
        range(progress.offline_steps, progress.offline_horizon), "Learning from logs"
    ):
        if step % config.log_every == 0:
            # Here a saved agent goes on exactly.
            callback.on_rollout_start()
        agent._current_progress_remaining = 1 - step / progress.offline_horizon
        if agent._interleaving is not None:
            agent._interleaving.step(agent, uniform=False)
        agent._offline_step(step)
        progress.offline_steps += 1
        agent._run_updates(max(config.gradient_steps, 1) * config.update_factor, config.batch_size, "updates")
        if (
            progress.offline_steps % config.log_every == 0
            or progress.offline_steps == progress.offline_horizon
        ):
            agent.logger.dump(progress.offline_steps)
