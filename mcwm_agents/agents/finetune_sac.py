"""Fine-tuning: SAC in the simulator, and then the same SAC in the target."""

from typing import Any, ClassVar

from stable_baselines3.common.policies import BasePolicy

from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.agents.simulator_phase import PretrainingConfig
from mcwm_agents.agents.tuned_sac import TunedConfig, TunedLearner, TunedPolicy
from mcwm_agents.errors import InputError
from mcwm_agents.interaction.envs import EnvSource
from mcwm_agents.interaction.simulator import Simulator


class FinetuneSACConfig(TunedConfig, PretrainingConfig):
    pass


class FinetuneSAC(EnsembleSAC):
    """Trains in the simulator, and goes on in the target with the same networks and none of the rows."""

    results_version = 1
    config_class = FinetuneSACConfig
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MlpPolicy": TunedPolicy}
    _learner_class = TunedLearner

    def __init__(self, *args: Any, sim_env: EnvSource | None = None, **kwargs: Any) -> None:
        if sim_env is not None and kwargs.get("pretrained") is not None:
            raise InputError("pass sim_env or pretrained, and not both")
        self._simulator = Simulator(sim_env)
        super().__init__(*args, **kwargs)
