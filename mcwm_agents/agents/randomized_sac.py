"""Domain randomisation: SAC in a simulator whose physics is drawn anew for each episode."""

from functools import partial
from typing import Any, ClassVar, Literal

from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize

from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.agents.tuned_sac import TunedConfig, TunedLearner, TunedPolicy
from mcwm_agents.errors import InputError
from mcwm_agents.interaction import twins
from mcwm_agents.interaction.envs import EnvSource, make_simulator, monitored, open_target
from mcwm_agents.schema import Natural

# The same for every body and task, and fixed before any run.
RANGES = {
    "gravity": [0.7, 1.3],
    "mass": [0.7, 1.3],
    "actuator_strength": [0.7, 1.3],
    "friction": [0.5, 1.5],
    "damping": [0.5, 1.5],
}


class RandomizedSACConfig(TunedConfig):
    """
    :param env_is_simulator: always true, since this agent takes no training step in the target.
    :param self_randomizing: say that `env` is a simulator which randomises itself, and use it as it is.
    """

    initial_steps: Natural = 0
    learning_starts: Natural = 5_000
    env_is_simulator: Literal[True] = True
    self_randomizing: bool = False


class RandomizedSAC(EnsembleSAC):
    """Trains in a randomised simulator alone. The target, which is `eval_env`, serves only for validation.

    :param env: the simulator. One of the suite is rebuilt with `RANGES`, unless it has its own `randomize`.
    """

    results_version = 1
    config_class = RandomizedSACConfig
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MlpPolicy": TunedPolicy}
    _learner_class = TunedLearner

    config: RandomizedSACConfig

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("sim_env") is not None:
            raise InputError(
                "RandomizedSAC trains in `env`: pass the simulator there, and the target as eval_env"
            )
        super().__init__(*args, **kwargs)

    def _open_env(self, source: EnvSource) -> VecEnv:
        return open_target(partial(make_simulator, source) if isinstance(source, str) else source)

    def _attach(self) -> None:
        if self.env is not None and not self.config.self_randomizing and _lacks_ranges(self.env):
            members = [twins.twin(self.env, "simulator", randomize=RANGES) for _ in range(self.n_envs)]
            self.env = open_target(lambda: DummyVecEnv([partial(monitored, env) for env in members]))
            self._last_obs = None
            self._seed_env()
        super()._attach()


def _lacks_ranges(env: VecEnv) -> bool:
    """Refuses an env that neither randomises itself nor can be made to."""
    if not twins.is_task(env):
        raise InputError(
            "RandomizedSAC can randomise only the suite's simulators: if this one draws its own physics at "
            "each reset, say so with self_randomizing=True (--hyperparams self_randomizing:true)"
        )
    if "target" in env.get_attr("domain"):
        raise InputError("RandomizedSAC trains in its env, and this is a target: use domain='simulator'")
    if all(arguments["randomize"] for arguments in env.get_attr("_ezpickle_kwargs")):
        return False
    if (
        obstacle := "it is wrapped in VecNormalize"
        if unwrap_vec_normalize(env)
        else twins.obstacle(env, True)
    ):
        raise InputError(
            f"the simulator cannot be rebuilt with random physics, because {obstacle}: "
            "make it with `randomize` (--sim-env-kwargs)"
        )
    return True
