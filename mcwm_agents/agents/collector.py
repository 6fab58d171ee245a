"""Takes target steps and stores them, so that none is lost whatever stops the loop."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import RolloutReturn
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents.errors import naming_step
from mcwm_agents.interaction.episodes import require_finite

if TYPE_CHECKING:
    from mcwm_agents.agents.ensemble_sac import EnsembleSAC


class _Step(NamedTuple):
    actions: np.ndarray
    new_obs: Any
    rewards: np.ndarray
    dones: np.ndarray
    infos: list[dict[str, Any]]


class Collector:
    """As in SB3, callbacks see a step before it is stored. Here it is stored even if they stop or raise."""

    def __init__(self) -> None:
        self._unstored: _Step | None = None
        # What the next actions are chosen from: `_last_obs` as flat rows in the env's own units.
        self.rows = np.empty(0)

    def collect(
        self, agent: "EnsembleSAC", callback: BaseCallback, log_interval: int | None
    ) -> RolloutReturn:
        """Take the steps up to the next round of updates, or to the end of `learn`."""
        try:
            try:
                with agent._target.stepper.stepping(resets=not agent._pauses_between_episodes) as env:
                    return self._collect(agent, env, callback, log_interval)
            finally:
                self.store(agent)
        except BaseException:
            # The env may be anywhere by now, so its next step must not be paired with this observation.
            agent._last_obs = None
            raise

    def _collect(
        self, agent: "EnsembleSAC", env: VecEnv, callback: BaseCallback, log_interval: int | None
    ) -> RolloutReturn:
        # Callbacks read these variables, under SB3's names for them.
        action_noise, replay_buffer = agent.action_noise, agent.replay_buffer
        num_collected_steps = num_collected_episodes = 0
        callback.on_rollout_start()
        if agent._last_obs is not None:
            self.rows = agent._target.stepper.rows(agent._last_obs)
        while True:
            if agent._last_obs is None:
                agent._start_episode()
                self.rows = agent._target.stepper.rows(agent._last_obs)
            actions, buffer_actions = agent._sample_action(agent.learning_starts, action_noise, env.num_envs)
            new_obs, rewards, dones, infos = env.step(actions)
            self._unstored = _Step(buffer_actions, new_obs, rewards, dones, infos)
            agent.num_timesteps += env.num_envs
            num_collected_steps += 1
            callback.update_locals({name: value for name, value in locals().items() if name != "self"})
            if not callback.on_step():
                return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, False)
            agent._store_transition()
            if not agent._defers_learning:
                agent._on_step()
            for index in np.flatnonzero(dones):
                num_collected_episodes += 1
                agent._end_episode(int(index), log_interval)
            if self._round_is_over(agent, num_collected_episodes):
                callback.on_rollout_end()
                return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, True)

    def _round_is_over(self, agent: "EnsembleSAC", episodes: int) -> bool:
        config, progress = agent.config, agent._progress
        if agent.num_timesteps >= agent._total_timesteps:
            return True
        if config.round_episodes:
            # An episode that never ends must not push its own first rows out of the replay.
            return episodes >= config.round_episodes or 2 * progress.waiting >= config.buffer_size
        return agent._last_obs is None or progress.untrained_steps + progress.waiting >= config.round_steps

    def store(self, agent: "EnsembleSAC") -> None:
        """Store the step that has just been taken, unless that is done."""
        step, self._unstored = self._unstored, None
        if step is None:
            return
        progress, replay = agent._progress, agent.replay_buffer
        domain = "simulator" if agent.config.trains_in_simulator else "target"
        try:
            outcome = agent._target.stepper.outcome(*step[1:])
            require_finite(domain, progress.taken + 1, self.rows, outcome.next_obs, outcome.rewards)
            with naming_step(progress.taken):
                flags = list(map(agent._target.violated, step.infos, outcome.next_obs))
        except Exception:
            agent.num_timesteps -= len(step.infos)
            raise
        agent._update_info_buffer(step.infos, step.dones)
        rows, self.rows = self.rows, outcome.obs
        agent._last_obs = None if agent._pauses_between_episodes and step.dones[0] else step.new_obs
        for index, (info, flag) in enumerate(zip(step.infos, flags, strict=True)):
            columns = rows, outcome.next_obs, step.actions, outcome.rewards, step.dones
            replay.add(*(column[index : index + 1] for column in columns), [info])
            if flag:
                replay.flag_last_row()
            replay.waiting = progress.waiting = progress.waiting + 1
            agent._count_violation(flag, bool(step.dones[index]), index)
        if not agent._defers_learning:
            agent._admit_step()
        for back, info in enumerate(step.infos, 1 - len(step.infos)):
            number = progress.target_rows if progress.earlier_rows else progress.steps
            learning = progress.learns_at(progress.online_step + progress.waiting)
            agent._violations.cost_check.add(
                info, agent.config.violation_key, number + progress.waiting + back, learning
            )
