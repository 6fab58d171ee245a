"""Training in the simulator before the first target step, or taking that training from a file.

Any agent that has a `Simulator` runs this phase if its config is a `PretrainingConfig`.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from pydantic import field_validator, model_validator

from mcwm_agents.agents import persistence
from mcwm_agents.agents.config import AgentConfig
from mcwm_agents.agents.settings import matches
from mcwm_agents.errors import InputError, TrainingError
from mcwm_agents.interaction.envs import missing_simulator
from mcwm_agents.interaction.episodes import episode_limit, episode_means
from mcwm_agents.interaction.logs import log_measured
from mcwm_agents.interaction.simulator import Simulator
from mcwm_agents.interaction.violations import CostCheck, add_violation
from mcwm_agents.saving.model_file import ModelFile
from mcwm_agents.saving.state import restore
from mcwm_agents.schema import Count, Repeats, leaves, parse

if TYPE_CHECKING:
    from mcwm_agents.agents.ensemble_sac import EnsembleSAC


class PretrainingConfig(AgentConfig):
    """
    :param sim_steps: simulator steps, all taken before the first target step.
    :param sim_random_steps: how many of those are uniform random, before the first update.
    :param sim_gradient_steps: updates for each later simulator step.
    :param pretrained: a file saved after `pretrain`, which takes the place of the simulator.
    :param zero_shot: play a validation round before the first target step, and record it.
    """

    sim_steps: Count = 50_000
    sim_random_steps: Count = 5_000
    sim_gradient_steps: Repeats = 2
    pretrained: str | None = None
    zero_shot: bool = False

    @field_validator("pretrained", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @model_validator(mode="after")
    def _random_steps_fit(self) -> Self:
        if self.sim_random_steps > self.sim_steps:
            raise ValueError(
                f"sim_steps ({self.sim_steps:,}) includes sim_random_steps ({self.sim_random_steps:,}): "
                "raise the first or lower the second"
            )
        return self


class SimulatorPhase:
    """Each episode has its own seed, so a file that is saved between two of them resumes exactly."""

    state_keys = ("finished", "learning", "episodes", "cost_check")

    def __init__(self, config: PretrainingConfig) -> None:
        self.config = config
        self.finished = self.learning = False
        self.episodes: list[dict[str, Any]] = []
        self.cost_check = CostCheck()
        self._file: ModelFile | None = None

    def means(self) -> dict[str, float | None]:
        """Over the latest training episodes in the simulator."""
        return episode_means(self.episodes) if self.episodes else {}

    def spent_settings(self) -> tuple[str, ...]:
        return ("sim_*steps", "pretrained") if self.finished else ("sim_random_steps",) * self.learning

    def pretrained_settings(self, agent: "EnsembleSAC") -> dict[str, Any]:
        """Those of the `pretrained` file by their dotted names, or none without one."""
        path = self.config.pretrained
        return {} if path is None else dict(leaves(self._read(agent, path).config))

    def prepare(self, agent: "EnsembleSAC") -> None:
        if self.config.zero_shot and not (agent._progress.taken or agent._validator.zero_shot):
            agent._target.require_validation()
            if self.config.validation is None or agent._target.validation.env is None:
                raise InputError("zero_shot plays a validation round: pass eval_env, and keep validation on")
        if self.finished:
            return
        if self.config.pretrained is not None:
            self.take_over(agent, self.config.pretrained)
        elif agent._simulator is None or agent._simulator.env is None:
            raise missing_simulator(type(agent).__name__, agent.env, " or pretrained (--pretrained)")

    def run(self, agent: "EnsembleSAC", before_episode: Callable[[], None] | None) -> None:
        simulator, config, episode = agent._simulator, self.config, dict[str, Any]()
        assert simulator is not None
        simulator.runner = None
        for step in agent._timer.track(range(simulator.steps, config.sim_steps), "Training in the simulator"):
            if simulator.runner is None:
                if before_episode is not None:
                    before_episode()
                simulator.start_episode(agent._streams.seed(f"simulator from step {step}"))
                episode = {"return": 0.0, "violations": None, "length": 0}
            try:
                self._step(agent, simulator, episode)
                if simulator.steps >= config.sim_random_steps:
                    agent._fit_units()
                    agent._after_simulator_step()
                    self.learning = True
                    agent._run_updates(config.sim_gradient_steps, config.batch_size, "simulator_updates")
            except TrainingError as error:
                raise TrainingError(f"at simulator step {step + 1:,}, {error}") from error
            if (config.sim_steps - simulator.steps) % config.log_every == 0:
                log_measured(agent.logger, "simulator", self.means())
                agent.logger.dump(simulator.steps - config.sim_steps)
        self._finish(agent)

    def _step(self, agent: "EnsembleSAC", simulator: Simulator, episode: dict[str, Any]) -> None:
        acts, runner = simulator.steps >= self.config.sim_random_steps, simulator.runner
        assert runner is not None and simulator.replay is not None
        choose = partial(
            agent.policy.explore, generator=agent._streams["simulator actions"], uniform=not acts
        )
        with agent._timer.timed("simulator_steps"):
            reward, flag = simulator.step(choose, agent._target.violated)
            agent._track_units(simulator.replay, 1)
        self.cost_check.add(runner.info, self.config.violation_key, simulator.steps, acts)
        episode["return"] += reward
        episode["violations"] = add_violation(episode["violations"], flag)
        episode["length"] += 1
        if runner.ended or episode["length"] >= episode_limit(runner.env):
            self.episodes = [*self.episodes, episode][-agent._stats_window_size :]
            simulator.runner = None

    def _finish(self, agent: "EnsembleSAC") -> None:
        """No simulator row enters an update from here on."""
        assert agent._simulator is not None
        agent._leave_simulator()
        self.finished, self._file = True, None
        agent._simulator.replay, agent._simulator.runner = agent._make_replay(), None
        agent._track_units(agent.replay_buffer, agent._progress.logged_rows)
        # The target phase then goes the same whether this agent was pretrained here or from a file.
        agent._streams.reseed(agent._streams.root_seed)

    def _read(self, agent: "EnsembleSAC", path: str) -> ModelFile:
        try:
            self._file = self._file or persistence.read(type(agent), path, agent.device)
        except OSError as error:
            raise InputError(f"pretrained: cannot read {path}: {error.strerror}") from error
        return self._file

    def take_over(self, agent: "EnsembleSAC", path: str) -> None:
        file = self._read(agent, path)
        state = file.components
        if not (state["simulator_phase"] or {}).get("finished") or any(
            state["progress"].get(count) for count in ("steps", "waiting", "offline_steps")
        ):
            raise InputError(
                f"pretrained: {path} was not saved between `pretrain` and the first target step, "
                "as a run's pretrained.zip is"
            )
        stored = parse(agent.config_class, file.config)
        other = _shapes(agent, stored, file.arguments["observation_space"], file.arguments["action_space"])
        for name, own in _shapes(agent, self.config, agent.observation_space, agent.action_space).items():
            if other[name] != own:
                raise InputError(f"pretrained: {name} is {other[name]} in {path}, and {own} here")
        restore(agent.policy, file.weights, "policy")
        for key in agent._pretrained_components:
            restore(agent._components()[key], state[key], key)
        agent._learner.reset_alpha(stored.ent_coef)
        self._finish(agent)


def _shapes(
    agent: "EnsembleSAC", config: AgentConfig, observations: gym.Space, actions: Box
) -> dict[str, Any]:
    """What two agents must share for one to take over the other's networks."""
    settings = leaves(config.model_dump(exclude={"learning_rate"}))
    return {
        "the observation size": gym.spaces.flatdim(observations),
        "the action range": np.array([actions.low, actions.high], np.float32).tolist(),
        **{name: value for name, value in settings if matches(name, agent._pretrained_settings)},
    }
