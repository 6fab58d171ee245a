"""Pooling: SAC on the rows of both domains, as if they were one."""

from typing import Any, ClassVar

from stable_baselines3.common.policies import BasePolicy

from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.agents.interleaving import InterleavedConfig, Interleaving
from mcwm_agents.agents.tuned_sac import TunedConfig, TunedLearner, TunedPolicy
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.interaction.envs import EnvSource
from mcwm_agents.interaction.simulator import Simulator
from mcwm_agents.schema import Repeats


class PooledSACConfig(TunedConfig, InterleavedConfig):
    # With this, 50,000 target steps bring about as many updates as MCWMPlus takes.
    sim_ratio: Repeats = 2


class PooledSAC(EnsembleSAC):
    """Every batch is half simulator rows and half target rows, with no weight or correction."""

    results_version = 1
    config_class = PooledSACConfig
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MlpPolicy": TunedPolicy}
    _learner_class = TunedLearner

    _interleaving: Interleaving

    def __init__(self, *args: Any, sim_env: EnvSource | None = None, **kwargs: Any) -> None:
        self._simulator = Simulator(sim_env)
        super().__init__(*args, **kwargs)

    def _update(self, real: Transitions) -> None:
        super()._update(Transitions.join(*self._interleaving.halves(self, real)))
