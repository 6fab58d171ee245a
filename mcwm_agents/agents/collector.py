"""Takes and stores target steps through SB3's loop, so that none is lost whatever stops that loop."""

from typing import TYPE_CHECKING, Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq

from mcwm_agents.errors import naming_step
from mcwm_agents.interaction.episodes import require_finite

if TYPE_CHECKING:
    from mcwm_agents.agents.ensemble_sac import EnsembleSAC


class Collector:
    """SB3 calls its callbacks before it stores a step, and drops the step if one of them stops or raises."""

    def __init__(self) -> None:
        # While SB3 collects steps: its local variables, and the last of its steps that was stored.
        self._locals: dict[str, Any] | None = None
        self._stored = 0

    def collect(
        self, agent: "EnsembleSAC", callback: BaseCallback, train_freq: TrainFreq, *args: Any, **kwargs: Any
    ) -> RolloutReturn:
        self._locals, self._stored = callback.locals, agent.num_timesteps
        left = train_freq._replace(frequency=max(train_freq.frequency - agent._progress.untrained_steps, 1))
        try:
            try:
                with agent._target.stepper.stepping() as env:
                    return OffPolicyAlgorithm.collect_rollouts(agent, env, callback, left, *args, **kwargs)
            finally:
                self.store(agent)
        except BaseException:
            # The env may be anywhere by now, so its next step must not be paired with this observation.
            agent._last_obs = None
            raise
        finally:
            self._locals = None

    def store(self, agent: "EnsembleSAC") -> None:
        """Store the step that SB3 has just taken, unless that is done."""
        if self._locals is None or self._stored == agent.num_timesteps:
            return
        progress, names = agent._progress, ("buffer_actions", "new_obs", "rewards", "dones", "infos")
        action, new_obs, reward, dones, infos = (self._locals[name] for name in names)
        final_obs = infos[0].get("terminal_observation", new_obs)
        domain = "simulator" if agent.config.trains_in_simulator else "target"
        try:
            require_finite(domain, progress.steps + 1, agent._last_obs, final_obs, reward)
            with naming_step(progress.steps):
                flag = agent._target.violated(infos[0], final_obs)
        except Exception:
            agent.num_timesteps = self._stored
            raise
        self._stored = agent.num_timesteps
        OffPolicyAlgorithm._update_info_buffer(agent, infos, dones)
        OffPolicyAlgorithm._store_transition(
            agent, agent.replay_buffer, action, new_obs, reward, dones, infos
        )
        progress.count_step()
        if flag:
            agent.replay_buffer.flag_last_row()
        agent._count_violation(flag, bool(dones[0]))
        agent._track_units(agent.replay_buffer, 1)
        step = progress.target_rows if progress.earlier_rows else progress.steps
        learning = progress.learns_at(progress.online_step)
        agent._violations.cost_check.add(infos[0], agent.config.violation_key, step, learning)
