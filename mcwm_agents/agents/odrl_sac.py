"""The settings of the SAC on which PAR, VGDF and H2O were published, and which ODRL gives them."""

import math

from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents.agents.interleaving import InterleavedConfig
from mcwm_agents.agents.tuned_sac import SmallPolicyConfig
from mcwm_agents.interaction import twins
from mcwm_agents.sac.config import LearnerConfig
from mcwm_agents.schema import Count, Fraction, Natural, NonNegative, Positive, Repeats


class ODRLLearnerConfig(LearnerConfig):
    policy_delay: Count = 1
    critic_spread_penalty: NonNegative = 0.0
    # The mean of two values, less this many of their SDs, is their minimum.
    actor_pessimism: NonNegative = math.sqrt(0.5)
    cloning_weight: NonNegative = 0.0
    min_ent_coef: Positive = 1e-4
    max_ent_coef: Positive = 10.0
    reward_scale_rate: Fraction = 0.0


class ODRLConfig(InterleavedConfig):
    initial_steps: Natural = 500
    learning_starts: Natural = 0
    sim_ratio: Repeats = 10
    ent_coef: str | Positive = 0.2
    policy_kwargs: SmallPolicyConfig = SmallPolicyConfig()
    learner: ODRLLearnerConfig = ODRLLearnerConfig()

    def keeps_units_of(self, env: VecEnv) -> bool:
        # The authors' weights were chosen for the rewards of these bodies.
        return twins.is_bare_task(env)
