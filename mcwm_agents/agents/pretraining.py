"""The simulator phase of MCWMPlus, and taking it over from a file."""

import io
import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents.agents.ensemble_sac import log_measured
from mcwm_agents.agents.mcwm_plus.guard import action_agreement
from mcwm_agents.agents.plus_loop import PlusLoop
from mcwm_agents.data.replay import Replay
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import InputError, TrainingError
from mcwm_agents.interaction import envs
from mcwm_agents.interaction.episodes import EnvRunner, episode_limit, episode_means
from mcwm_agents.interaction.violations import CostCheck, add_violation
from mcwm_agents.saving import archive
from mcwm_agents.saving.state import restore


class Pretraining(PlusLoop):
    """Each simulator episode has its own seed, so a file saved between two of them resumes exactly."""

    saved: ClassVar = (
        *PlusLoop.saved,
        "_sim_replay",
        "_simulator_steps",
        "_sim_episodes",
        "_pretrained",
        "_shapes",
        "_sim_agreement",
        "_sim_cost_check",
    )

    sim_env: envs.EnvSource | None

    def _setup_model(self) -> None:
        super()._setup_model()
        self._sim_replay = self._make_replay()
        self._simulator_steps, self._pretrained = 0, False
        # The guard's measure in the simulator itself. A file that lacks it is given the benefit of the doubt.
        self._sim_agreement = math.inf
        self._sim_cost_check = CostCheck()
        self._sim_episodes: list[dict[str, Any]] = []
        # What an agent must share with this one to take over its networks.
        self._shapes = {
            "the observation size": self._sizes[0],
            "the action range": np.array(
                [self.action_space.low, self.action_space.high], np.float32
            ).tolist(),
            "policy_kwargs": self.config.policy_kwargs.model_dump(mode="json"),
            "ensemble": self.config.ensemble.model_dump(mode="json", include={"members", "hidden"}),
            "termination_head.hidden": list(self.config.termination_head.hidden),
        }

    def _attach(self, env: VecEnv) -> None:
        super()._attach(env)
        self._companions.find_simulator(env, self.sim_env)

    def _scales_by_default(self) -> bool:
        """On every task, except that networks from a file keep the units that they were trained in."""
        if (path := vars(self)["pretrained"]) is None:
            return True
        return bool(archive.plain_attributes(self._read_pretrained(path)[0])["scaling"])

    def _spent_settings(self) -> tuple[str, ...]:
        if self._pretrained:
            return "sim_*steps", "pretrained"
        return ("sim_random_steps",) if self._fitted_rows else ()

    def _check_inputs(self) -> None:
        if self._pretrained:
            return
        if self.config.pretrained is not None:
            self._take_over(self.config.pretrained)
        elif self._simulator is None:
            raise envs.missing_simulator("MCWMPlus", self.env, " or pretrained (--pretrained)")

    @property
    def _replay(self) -> Replay:
        return self.replay_buffer if self._pretrained else self._sim_replay

    def pretrain(self, progress_bar: bool = False, tb_log_name: str | None = None) -> Self:
        """Train in the simulator, unless that is done. It takes no target step, and `learn` calls it itself.

        A file saved now can be given to other agents as `pretrained`. Logs count steps up to 0.
        """
        self._check_ready()
        if not self._pretrained:
            if not self._custom_logger:
                name = f"{tb_log_name or type(self).__name__}_simulator"
                self._logger = configure_logger(self.verbose, self.tensorboard_log, name)
            self._pretrain(progress_bar, lambda: None)
        return self

    def _pretrain(self, progress_bar: bool, before_episode: Callable[[], None]) -> None:
        simulator, walk, episode = self._simulator, None, dict[str, Any]()
        assert simulator is not None
        self._phases.show_bars = progress_bar
        for step in self._phases.track(
            range(self._simulator_steps, self.config.sim_steps), "Training in the simulator"
        ):
            if walk is None:
                before_episode()
                walk = EnvRunner(simulator, self._streams.seed(f"simulator from step {step}"))
                episode = {"return": 0.0, "violations": None, "length": 0}
            try:
                if self._step_simulator(walk, episode):
                    walk = None
                self._learn_in_simulator()
            except TrainingError as error:
                raise TrainingError(f"at simulator step {step + 1:,}, {error}") from error
        self._sim_agreement = self._agreement(self._sim_replay.latest(self.config.ensemble.recent_rows))
        self._leave_simulator()

    def _agreement(self, rows: Transitions) -> float:
        model, draw = (
            self._world.simulator,
            partial(self.policy.actor.act_in_env, generator=self._streams["guard"]),
        )
        return action_agreement(model, rows, draw, model.targets.scale[:-1])

    def _step_simulator(self, walk: EnvRunner, episode: dict[str, Any]) -> bool:
        """Returns whether the episode is over."""
        acts, stream = (
            self._simulator_steps >= self.config.sim_random_steps,
            self._streams["simulator actions"],
        )
        with self._phases.timed("simulator_steps"):
            unit = self._policy_action(walk.obs, stream) if acts else self._uniform_action(stream)
            row = walk.step(self.policy.unscale_action(unit)[0], self._simulator_steps + 1)
            _, _, reward, next_obs, _ = row
            flag = self._violated(walk.info, next_obs)
            self._sim_replay.add_row(*row, bool(flag))
            self._admit(self._sim_replay, 1)
        self._simulator_steps += 1
        self._sim_cost_check.add(walk.info, self.config.violation_key, self._simulator_steps, acts)
        episode["return"] += reward
        episode["violations"] = add_violation(episode["violations"], flag)
        episode["length"] += 1
        ended = walk.ended or episode["length"] >= episode_limit(walk.env)
        if ended:
            self._sim_episodes = [*self._sim_episodes, episode][-self._stats_window_size :]
        return ended

    def _learn_in_simulator(self) -> None:
        config, step = self.config, self._simulator_steps
        if self._refit_due(step, config.sim_random_steps):
            if not self._fitted_rows:
                self._fit_units()
                self._slow_reward.decide(self._sim_replay.latest(config.refit.max_rows))
            self._refit(step)
        if self._fitted_rows:
            with self._phases.timed("simulator_updates"):
                self._update_learning_rate([self._learner.actor_optimiser, self._learner.critic_optimiser])
                for _ in range(config.sim_gradient_steps):
                    self._update(self._draw_real(self.batch_size))
        if (config.sim_steps - step) % config.log_every == 0:
            log_measured(self.logger, "simulator", self._simulator_means())
            self.logger.dump(step - config.sim_steps)

    def _simulator_means(self) -> dict[str, float | None]:
        """Over the latest training episodes in the simulator."""
        return episode_means(self._sim_episodes) if self._sim_episodes else {}

    def _train_world(self, rows: Transitions, first_row: int) -> None:
        with self._phases.timed("simulator_fit"):
            self._world.learn_simulator(rows, first=not self._fitted_rows)

    def _leave_simulator(self) -> None:
        """No simulator row, real or imagined, enters an update from here on."""
        self._pretrained, self._fitted_rows = True, 0
        self._sim_replay = self._make_replay()
        self._admit(self.replay_buffer, self._logged_rows)
        self._imagination.clear()
        self._imagination.totals = dict.fromkeys(self._imagination.totals, 0)
        # The target phase then goes the same whether this agent was pretrained here or from a file.
        self._streams.reseed(self._root_seed)

    def _read_pretrained(self, path: str) -> tuple[io.BytesIO, dict[str, Any]]:
        try:
            return archive.read(path, self._kind, self.device)
        except OSError as error:
            raise InputError(f"pretrained: cannot read {path}: {error.strerror}") from error

    def _take_over(self, path: str) -> None:
        sb3_zip, state = self._read_pretrained(path)
        stored = archive.plain_attributes(sb3_zip)
        if not state["_pretrained"] or state["_target_steps"]:
            raise InputError(
                f"pretrained: {path} was not saved between `pretrain` and the first target step, "
                "as a run's pretrained.zip is"
            )
        shapes = state["_shapes"] | {"scaling": stored["scaling"]}
        for name, ours in (self._shapes | {"scaling": self.config.scaling}).items():
            if (theirs := shapes[name]) != ours:
                raise InputError(f"pretrained: {name} is {theirs} in {path}, and {ours} here")
        self.policy.load_state_dict(archive.policy_weights(sb3_zip, self.device))
        restore(self._world, {name: state["_world"][name] for name in ("simulator", "termination")})
        carried = (
            "_learner",
            "_slow_reward",
            "_simulator_steps",
            "_sim_episodes",
            "_sim_agreement",
            "_sim_cost_check",
        )
        restore(self, {name: state.get(name) for name in carried})
        self._learner.configure(self.config, stored["ent_coef"])
        self._leave_simulator()

    def _saved_state(self) -> dict[str, Any]:
        return super()._saved_state() | {"_target_steps": self._steps}
