"""MC-WM: the backbone, a routed world model and trust-weighted imagination, wired together."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents import pair
from mcwm_agents.backbone import EnsembleSAC
from mcwm_agents.config import MCWMConfig
from mcwm_agents.episodes import collect_random
from mcwm_agents.errors import InputError
from mcwm_agents.imagination import Imagination, Judges, rates
from mcwm_agents.models.routed import RoutedWorldModel
from mcwm_agents.policy import EnsembleSACPolicy
from mcwm_agents.transitions import Transitions
from mcwm_agents.trust import Confidence
from mcwm_envs.rules import TaskRules

_DEFAULT = MCWMConfig()

EQUATIONS_HEADER = """\
# The sparse part of the residual world model, as Python, in the environment's units:
#     next value of x = the simulator model's prediction + delta_x + a small network's remainder
# Largest terms come first. They describe this fit, and are not laws that other seeds will share.
# {status}
"""


class MCWM(EnsembleSAC):
    """Fits a corrected simulator and a direct model, deploys the one of lower calibration risk, and trains
    SAC on real and trust-weighted imagined steps.

    It takes every argument of `EnsembleSAC`, and the sections of `docs/configuration.md`.

    :param sim_env: the simulator, as an env, an id or a factory. A task of the suite brings its own.
    :param sim_steps: uniform random simulator steps, taken at the end of the initial phase.
    :param route: "auto", or "direct" or "residual" to force the deployment. Both are fitted either way.
    """

    config_class = MCWMConfig
    saved: ClassVar = (*EnsembleSAC.saved, "_world", "_confidence", "_imagination")
    _rebuilt: ClassVar = (*EnsembleSAC._rebuilt, "_simulator", "_rules")
    _kind = "MCWM"
    _load_arguments: ClassVar = (*EnsembleSAC._load_arguments, "sim_env")

    config: MCWMConfig

    def __init__(
        self,
        policy: str | type[EnsembleSACPolicy],
        env: pair.EnvSource | None,
        *args: Any,
        sim_env: pair.EnvSource | None = None,
        sim_steps: int = _DEFAULT.sim_steps,
        initial_steps: int = _DEFAULT.initial_steps,
        route: str = _DEFAULT.route,
        **kwargs: Any,
    ) -> None:
        self.sim_env = sim_env
        self._simulator_steps = 0
        self._fitted_at = 0
        self._rollout_due = True
        self._weight_summary: dict[str, float] | None = None
        self._names: tuple[list[str], list[str]] = [], []
        super().__init__(
            policy, env, *args, sim_steps=sim_steps, initial_steps=initial_steps, route=route, **kwargs
        )

    def _setup_model(self) -> None:
        self._simulator: gym.Env | None = None
        self._rules: TaskRules | None = None
        super()._setup_model()
        config, streams = self.config, self._streams
        (obs_size,), (action_size,) = self.observation_space.shape, self.action_space.shape
        self._world = RoutedWorldModel(obs_size, action_size, config, streams, self.device, self._dtype)
        self._confidence = None
        if config.confidence is not None:
            self._confidence = Confidence(
                obs_size, action_size, config.confidence, streams["trust"], self.device
            )
        self._imagination = Imagination(config.imagination, streams["imagination"])

    def _attach(self, env: VecEnv) -> None:
        super()._attach(env)
        source = self.sim_env
        self._simulator = (
            pair.simulator_twin(env) if source is None else pair.open_companion(source, "sim_env", env)
        )
        self._rules = pair.task_rules(env)
        self._names = pair.coordinate_names(env)

    def _check_ready(self) -> None:
        super()._check_ready()
        if self._simulator is None and not self._world.selected:
            raise InputError(
                "MCWM needs a simulator: pass sim_env (--sim-env). Only a task of the suite brings its own, "
                "and only if no wrapper changes its observations, actions or rewards"
            )
        if self._world.selected and self.config.route not in ("auto", self._world.selected):
            raise InputError(
                f"route={self.config.route!r} comes too late: {self._world.selected!r} is deployed"
            )
        if self.config.termination == "rule" and self._rules is None:
            raise InputError("termination='rule' needs a task of the suite: use 'learned' with this env")

    def _excluded_save_params(self) -> list[str]:
        # An id can be made again. A live environment or a factory is the caller's to pass to `load`.
        return super()._excluded_save_params() + ([] if isinstance(self.sim_env, str) else ["sim_env"])

    def _on_step(self) -> None:
        step = self._online_step
        if step < 0:
            return
        if not self._world.selected:
            self._fit()
        elif step - self._fitted_at >= self.config.refit.every:
            self._refit()
        if self._learns_at(step) and (self._rollout_due or step % self.config.imagination.every == 0):
            self._imagine()

    def _fit(self) -> None:
        assert self._simulator is not None
        with self._phases.timed("simulator_steps"):
            steps = self._phases.track(range(self.config.sim_steps), "Stepping the simulator")
            simulated = collect_random(self._simulator, steps, self._streams.seed("simulator"), self.device)
        self._simulator_steps += len(simulated)
        self._world.fit(simulated, self.replay_buffer.earliest(self.config.initial_steps), self._phases)
        self._record("route", {f"{name}_risk": risk for name, risk in self._world.risks.items()})
        self._record(
            "route", {"rmse_ratio": self._world.rmse_ratio, "direct": int(self._world.selected == "direct")}
        )

    def _refit(self) -> None:
        with self._phases.timed("refits"), self._phases.busy("Refitting the world model"):
            fresh = self.replay_buffer.latest(self._online_step - self._fitted_at)
            self._record(
                "model", {f"fresh_{name}": error for name, error in self._world.errors(fresh).items()}
            )
            rows = self.replay_buffer.latest(self.config.refit.max_rows)
            self._world.refit(rows, first_row=self._steps - len(rows))
        self._fitted_at = self._online_step
        self._imagination.clear()
        self._rollout_due = True
        self._train_confidence()

    def _train_confidence(self) -> None:
        confidence = self._confidence
        if confidence is None:
            return
        with self._phases.timed("confidence"):
            rows = self.replay_buffer.subset(confidence.config.rows, confidence.generator)
            loss = confidence.train(rows, self._world, self.policy.actor.act_in_env)
            probe = self.replay_buffer.earliest(confidence.config.diagnostic_rows)
            weights = confidence.weights(
                probe.obs, probe.action, self._world.predict(probe.obs, probe.action).spread
            )
        self._weight_summary = {
            name: getattr(weights, name)().item() for name in ("mean", "min", "median", "max")
        }
        self._record("trust", {"loss": loss, "error_scale": confidence.error_scale})

    def _imagine(self) -> None:
        if self._confidence is not None and self._confidence.rounds == 0:
            self._train_confidence()
        with self._phases.timed("imagination"):
            starts = self.replay_buffer.draw(self.config.imagination.rows, self._imagination.generator).obs
            act = self.policy.actor.act_in_env
            outcome = self._imagination.roll_out(starts, act, self._world, self._confidence, self._judges())
        self._rollout_due = False
        for name, value in outcome.items():
            self.logger.record_mean(f"trust/{name}", value)

    def _judges(self) -> Judges:
        rules, head = self._rules, self._world.termination
        if rules is None:
            assert head is not None
            return Judges(head)
        plausible = partial(_apply, rules.plausible, ("obs", "action", "reward", "next_obs"))
        return Judges(
            terminated=partial(_apply, rules.terminated, ("next_obs",)) if head is None else head,
            violation=partial(_apply, rules.violation, ("next_obs",)),
            plausible=plausible if self.config.predicates else None,
        )

    @property
    def _actor_mixes(self) -> bool:
        return self.config.actor_route is not None and self.config.actor_route.mixes(self._world.rmse_ratio)

    def _update(self, real: Transitions) -> None:
        """One update on real rows, then one on imagined rows."""
        ramp = self.config.violation_cost
        cost = 0.0 if ramp is None else ramp.at(self._online_step / self._horizon)
        self.logger.record("train/violation_cost", cost)
        if self._imagination.rows is None:
            self._step_learner(real.charged(cost), real)
            return
        imagined = self._imagination.rows.sample(len(real), self._streams["imagined replay"])
        actor_batch = real
        if self.config.actor_route is not None and self._actor_mixes:
            rows = round(len(real) * self.config.actor_route.imagined_share)
            actor_batch = Transitions.join(real[rows:], imagined[:rows])
        self._step_learner(real.charged(cost), actor_batch)
        self._step_learner(imagined.charged(cost), actor_batch, critic_group="imagined")

    @property
    def access(self) -> dict[str, int]:
        return super().access | {"simulator": self._simulator_steps}

    def diagnostics(self) -> dict[str, Any]:
        world = self._world
        if not world.selected:
            return super().diagnostics()
        sparse = world.residual.sparse
        names = np.array(sparse.library.names([*self._names[0], *self._names[1]]))
        additions = slice(sparse.library.polynomials, None)
        return super().diagnostics() | {
            "route": {
                "selected": world.selected,
                "forced": self.config.route != "auto",
                "direct_risk": world.risks["direct"],
                "residual_risk": world.risks["residual"],
                "rmse_ratio": world.rmse_ratio,
                "actor_batch": "mixed" if self._actor_mixes else "real",
            },
            "residual": {
                "deployed_features": int(sparse.deployed.sum()),
                "active_features": int(sparse.active.sum()),
                "coefficients": int(sparse.support.sum()),
                "state_parameters": world.residual.state_parameters(),
                "additions": names[additions][sparse.deployed[additions].cpu().numpy()].tolist(),
                "support": names[sparse.active.cpu().numpy()].tolist(),
            },
            "trust": {
                "replay_weights": self._weight_summary,
                "imagined_rows": dict(self._imagination.totals),
                **rates(self._imagination.totals),
            },
        }

    def equations(self) -> str:
        """The residual candidate's sparse correction, as Python in named, unscaled coordinates."""
        if not self._world.selected:
            raise InputError(
                "there are no equations until the initial phase is over and the models are fitted"
            )
        if self._world.selected == "residual":
            status = f"This model is deployed, and was last fitted at online step {self._fitted_at}."
        else:
            status = "The direct model is deployed, so this one stands as it was at the routing decision."
        lines = self._world.residual.sparse.equations(*self._names)
        return "\n".join([EQUATIONS_HEADER.format(status=status), *lines, ""])


def _apply(rule: Callable[..., np.ndarray], columns: tuple[str, ...], rows: Transitions) -> torch.Tensor:
    """Put a task's NumPy rule to some columns of `rows`."""
    verdict = rule(*(getattr(rows, name).cpu().numpy() for name in columns))
    return torch.as_tensor(verdict, device=rows.obs.device)
