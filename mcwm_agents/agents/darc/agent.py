"""DARC (Eysenbach et al., 2020) on the paper's backbone."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents.agents.config import AgentConfig
from mcwm_agents.agents.darc.classifier import ClassifierConfig, DomainClassifier
from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.data.replay import Replay
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.interaction import envs, episode_state
from mcwm_agents.interaction.episodes import EnvRunner
from mcwm_agents.memory import require_memory
from mcwm_agents.sac.policy import EnsembleSACPolicy
from mcwm_agents.schema import Natural


class DARCConfig(AgentConfig):
    sim_steps: Natural | None = None
    classifier: ClassifierConfig = ClassifierConfig()


class DARC(EnsembleSAC):
    """Trains SAC on simulator steps alone, with rewards corrected for how unlike the target each step is.

    Every online target step is matched by one simulator step. It takes the arguments of `EnsembleSAC`.

    :param sim_env: the simulator, as an env, an id or a factory. A task of the suite brings its own.
    :param sim_steps: uniform random simulator steps before the online phase. By default, as many as the
        initial target rows.
    """

    results_version = 1
    config_class = DARCConfig
    saved: ClassVar = (*EnsembleSAC.saved, "_classifier", "_sim_replay")
    _rebuilt: ClassVar = (*EnsembleSAC._rebuilt, "_walk")
    _kind = "DARC"
    _load_arguments: ClassVar = (*EnsembleSAC._load_arguments, "sim_env")

    config: DARCConfig

    def __init__(
        self,
        policy: str | type[EnsembleSACPolicy],
        env: envs.EnvSource | None,
        *args: Any,
        sim_env: envs.EnvSource | None = None,
        sim_steps: int | None = None,
        **kwargs: Any,
    ) -> None:
        self.sim_env = sim_env
        super().__init__(policy, env, *args, sim_steps=sim_steps, **kwargs)

    def _setup_model(self) -> None:
        super()._setup_model()
        stream = self._streams["classifier"]
        self._classifier = DomainClassifier(
            *self._sizes, self.config.classifier, stream, self.device, self._units.scaled
        )
        self._sim_replay = self._make_replay()

    def _attach(self, env: VecEnv) -> None:
        super()._attach(env)
        self._companions.find_simulator(env, self.sim_env)
        self._walk: EnvRunner | None = None

    def _check_inputs(self) -> None:
        if self._simulator is None:
            raise envs.missing_simulator("DARC", self.env)
        if self.config.sim_steps:
            require_memory(f"sim_steps={self.config.sim_steps:,}", self.config.sim_steps, *self._sizes)

    def _spent_settings(self) -> tuple[str, ...]:
        return ("sim_steps",) if self._simulator_steps else ()

    def _follow_settings(self, old: AgentConfig) -> None:
        super()._follow_settings(old)
        if self._sim_replay.buffer_size != self.buffer_size:
            self._sim_replay = self._sim_replay.resized(self.buffer_size)

    @property
    def _replays(self) -> list[Replay]:
        return [self.replay_buffer, self._sim_replay]

    def _observe(self, unscaled: Transitions) -> None:
        super()._observe(unscaled)
        self._classifier.observe(self._units.rows_in(unscaled))

    def _fits_at(self, online_step: int) -> bool:
        return online_step >= 1 and not self._simulator_steps

    def _after_step(self) -> None:
        if self._online_step < 1:
            return
        assert self._simulator is not None
        with self._phases.timed("simulator_steps"):
            initial = self._initial_rows if self.config.sim_steps is None else self.config.sim_steps
            if initial and not self._simulator_steps:
                self._sim_replay.add_rows(self._random_simulator_rows(self._simulator, initial))
                self._simulator_steps = initial
                self._admit(self._sim_replay, initial)
            if self._walk is None:
                self._walk = EnvRunner(
                    self._simulator, self._streams.seed(f"simulator from step {self._steps}")
                )
            stream = self._streams["simulator actions"]
            if self._learns_at(self._online_step):
                unit = self._policy_action(self._walk.obs, stream)
            else:
                unit = self._uniform_action(stream)
            action = self.policy.unscale_action(unit)[0]
            # If the step fails, the next one starts a new episode.
            walk, self._walk = self._walk, None
            self._sim_replay.add_row(*walk.step(action, self._simulator_steps + 1))
            self._walk = walk
            self._simulator_steps += 1
            self._admit(self._sim_replay, 1)

    def _update(self, real: Transitions) -> None:
        """Target rows train the classifiers and nothing else."""
        classifier = self._classifier
        loss = classifier.train(real, self._sim_replay.draw(len(real), classifier.generator))
        self._record_finite("darc/classifier_loss", loss)
        batch = self._sim_replay.draw(len(real), self._streams["simulator replay"])
        if self._learner.updates >= self.config.classifier.warm_up:
            correction = classifier.correction(batch)
            self._record_finite("darc/reward_correction", correction.mean().item())
            batch = replace(batch, reward=batch.reward + correction)
        self._step_learner(batch, batch)

    def _episode_state(self) -> dict[str, Any] | None:
        state = super()._episode_state()
        if state is None or self._walk is None:
            return state
        simulator = episode_state.capture(self._walk.env)
        return simulator and state | {"simulator": simulator, "simulator_obs": self._walk.obs.tolist()}

    def _resume_episode(self, state: dict[str, Any]) -> bool:
        if not super()._resume_episode(state):
            return False
        if "simulator" in state:
            assert self._simulator is not None
            self._walk = EnvRunner(self._simulator, seed=0)
            episode_state.restore(self._simulator, state["simulator"])
            self._walk.obs = np.array(state["simulator_obs"])
        return True
