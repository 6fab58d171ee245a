"""Training in both domains at once: each target step is followed by steps in the simulator.

Any agent that has a `Simulator` takes these steps if its config is an `InterleavedConfig`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch

from mcwm_agents.agents.config import AgentConfig
from mcwm_agents.data.replay import Replay
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.interaction.envs import missing_simulator
from mcwm_agents.interaction.simulator import Simulator
from mcwm_agents.memory import require_memory
from mcwm_agents.sac.networks import Actor
from mcwm_agents.schema import Natural, NonNegative, Repeats

if TYPE_CHECKING:
    from mcwm_agents.agents.ensemble_sac import EnsembleSAC


class InterleavedConfig(AgentConfig):
    """
    :param sim_ratio: simulator steps for each online target step. Each is due `gradient_steps` updates.
    :param sim_steps: uniform random simulator steps before the online phase. By default, as many as the
        initial target rows.
    :param sim_action_noise: the SD of the noise on the policy's actions in the simulator, on [-1, 1].
    """

    sim_ratio: Repeats = 1
    sim_steps: Natural | None = None
    sim_action_noise: NonNegative = 0.0

    @property
    def update_factor(self) -> int:
        return self.sim_ratio


class Interleaving:
    """It has no state of its own: the `Simulator` holds the rows and the count."""

    def __init__(self, config: InterleavedConfig, simulator: Simulator) -> None:
        self.config, self.simulator = config, simulator
        # What acts in the simulator, if that is not the policy's own actor.
        self.actor: Actor | None = None

    @property
    def replay(self) -> Replay:
        assert self.simulator.replay is not None
        return self.simulator.replay

    def check(self, agent: "EnsembleSAC") -> None:
        if self.simulator.env is None:
            raise missing_simulator(type(agent).__name__, agent.env)
        if self.config.sim_steps:
            require_memory(f"sim_steps={self.config.sim_steps:,}", self.config.sim_steps, *agent._sizes)

    def spent_settings(self) -> tuple[str, ...]:
        return ("sim_steps",) if self.simulator.steps else ()

    def step(self, agent: "EnsembleSAC", uniform: bool) -> None:
        """Take the steps that one target step is due."""
        simulator, progress, streams, replay = self.simulator, agent._progress, agent._streams, self.replay

        def choose(obs: np.ndarray) -> np.ndarray:
            policy, stream = agent.policy, streams["simulator actions"]
            action = policy.uniform_action(stream) if uniform else policy.unit_action(obs, stream, self.actor)
            if sd := self.config.sim_action_noise * (not uniform):
                action = action + sd * torch.randn(action.shape, generator=stream).numpy()
            return policy.unscale_action(action)

        with agent._timer.timed("simulator_steps"):
            initial = progress.initial_rows if self.config.sim_steps is None else self.config.sim_steps
            if initial and not simulator.steps:
                replay.add_rows(simulator.collect_random(initial, streams, agent._timer, replay))
                agent._track_units(replay, initial)
            if simulator.runner is None:
                step = progress.steps + progress.offline_steps
                simulator.start_episode(streams.seed(f"simulator from step {step}"))
            for _ in range(self.config.sim_ratio):
                simulator.step(choose)
            agent._track_units(replay, self.config.sim_ratio)

    def halves(
        self,
        agent: "EnsembleSAC",
        real: Transitions,
        relabel: Callable[[Transitions], Transitions] = lambda rows: rows,
    ) -> tuple[Transitions, Transitions]:
        """Half of a batch of target rows, and simulator rows in place of the rest.

        `relabel` is given single simulator steps, before they are joined into multi-step returns.
        """
        count, replay = len(real) // 2, self.replay
        simulated = agent._draw(replay, count, "simulator replay", lambda index: relabel(replay.at(index)))
        return real[count:], simulated
