"""The guard acts on evidence, and on nothing else."""

import numpy as np
import pytest
import torch
from toys import Known, Slider, dataset, generator, logged, tiny_plus

from mcwm_agents.agents.mcwm_plus.guard import MIN_EVIDENCE, action_agreement, misleads

FITTED = {"initial_steps": 300, "sim_steps": 400, "sim_random_steps": 400, "validation": None}
FITTED |= {"ensemble": {"first_steps": 150, "learning_rate": 0.01}, "learning_starts": 99}


def agreement(gain, seed, model_error=0.0):
    """The model says that an action adds itself. In truth it adds `gain` times that, among much else."""
    noise = generator(seed + 10_000)

    def truth(obs, action):
        return obs + 5 * obs**2 + gain * action + torch.randn(obs.shape, generator=noise), obs[:, 0]

    def draw(obs):
        return 2 * torch.rand(len(obs), 1, generator=noise) - 1

    model = Known(lambda obs, action: (obs + action + model_error, obs[:, 0]))
    return action_agreement(model, dataset(truth, 300, seed), draw, torch.ones(2))


def test_without_an_effect_the_agreement_is_a_standard_normal():
    found = np.array([agreement(0, seed, model_error=3) for seed in range(300)])
    assert abs(found.mean()) < 0.2 and 0.85 < found.std() < 1.15


def test_a_weak_effect_is_found_in_either_direction_however_far_off_the_model_is():
    assert (
        agreement(-0.5, 0, model_error=50) < -MIN_EVIDENCE < MIN_EVIDENCE < agreement(0.5, 0, model_error=50)
    )


@pytest.mark.parametrize(
    ("found", "in_simulator", "ratio", "limit", "verdict"),
    [
        (-1, 9, 1.2, 1, False),
        (-6, 9, 0.99, 1, True),
        (-6, 1, 1.2, 1, False),
        (-6, 9, 1.2, 2, False),
        (9, 9, 0.1, 0, True),
    ],
)
def test_the_verdict(found, in_simulator, ratio, limit, verdict):
    assert misleads(found, in_simulator, ratio, limit) == verdict


class Late(Slider):
    waiting = np.float32([1.0])

    def step(self, action):
        applied, self.waiting = self.waiting, action
        return super().step(applied)


class Negated(Slider):
    def step(self, action):
        return super().step(2 - action)


@pytest.mark.filterwarnings("ignore:the policy will not")
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_a_delay_keeps_the_policy_and_negated_actions_drop_it(seed):
    def verdict(target, simulator, steps=300, **more):
        model = tiny_plus(target, sim_env=simulator, seed=seed, **FITTED | more).learn(steps)
        return model.diagnostics()["simulator"]["guard"]["misleads"]

    assert not verdict(Late, Late) and not verdict(Late, Slider)
    assert not verdict(Late, Late, 1, target_data=logged(Late(), 300, seed))
    assert verdict(Negated, Slider)
