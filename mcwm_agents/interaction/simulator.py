"""An agent's simulator: the env, its replay, its step count and its episode in progress."""

import weakref
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents.data.replay import Replay
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.interaction import episode_state, twins
from mcwm_agents.interaction.companions import Companion
from mcwm_agents.interaction.envs import EnvSource, another_instance
from mcwm_agents.interaction.episodes import EnvRunner, collect_random
from mcwm_agents.interaction.violations import ViolationSignal
from mcwm_agents.streams import Streams
from mcwm_agents.timing import PhaseTimer


class Simulator(Companion):
    """`replay` is None for an agent that only fits a model to the simulator's rows."""

    state_keys = ("steps", "replay")

    def __init__(self, source: EnvSource | None) -> None:
        super().__init__("sim_env", source)
        self.steps = 0
        self.replay: Replay | None = None
        self.runner: EnvRunner | None = None

    def find(self, target: VecEnv) -> None:
        self.close()
        self.runner = None
        if self.source is not None:
            self.open(self.source, target)
        elif twins.brings_simulator(target):
            self.open_twin(target, "simulator")

    def another(self, target: VecEnv) -> gym.Env:
        """A new instance of the env, for the caller to close."""
        assert self.env is not None
        return twins.twin(target, "simulator") if self.is_twin else another_instance(self.source, self.env)

    def own(self, env: gym.Env) -> None:
        self.close()
        self.env, self._close = env, weakref.finalize(self, env.close)

    def collect_random(self, count: int, streams: Streams, timer: PhaseTimer, like: Replay) -> Transitions:
        """Rows under uniform actions, in the env's units, and of the type and device that `like` takes."""
        assert self.env is not None
        steps = timer.track(range(count), "Stepping the simulator")
        rows = collect_random(self.env, steps, streams.seed("simulator"), like.device, like.units.dtype)
        self.steps += count
        return rows

    def start_episode(self, seed: int) -> None:
        assert self.env is not None
        self.runner = EnvRunner(self.env, seed)

    def step(
        self, choose: Callable[[np.ndarray], np.ndarray], violated: ViolationSignal | None = None
    ) -> tuple[float, bool | None]:
        """Store a step under the action `choose(obs)`. Returns its reward and its violation flag."""
        assert self.runner is not None and self.replay is not None
        action = choose(self.runner.obs)
        # If the step fails, the next one starts a new episode.
        runner, self.runner = self.runner, None
        obs, action, reward, next_obs, terminated = runner.step(action, self.steps + 1)
        flag = None if violated is None else violated(runner.info, next_obs)
        self.replay.add_row(obs, action, reward, next_obs, terminated, bool(flag))
        self.runner, self.steps = runner, self.steps + 1
        return reward, flag

    def episode_state(self) -> dict[str, Any] | None:
        """None if there is an episode in progress that cannot be put back."""
        if self.runner is None:
            return {}
        state = episode_state.capture(self.runner.env)
        return state and {"simulator": state, "simulator_obs": self.runner.obs.tolist()}

    def resume_episode(self, state: dict[str, Any]) -> None:
        if "simulator" in state:
            self.start_episode(seed=0)
            assert self.runner is not None
            episode_state.restore(self.runner.env, state["simulator"])
            self.runner.obs = np.array(state["simulator_obs"])
