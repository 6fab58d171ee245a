"""The parts that MCWMPlus adds, each against an answer known beforehand."""

import math
from dataclasses import replace

import gymnasium as gym
import pytest
import torch
from stable_baselines3.common.logger import Logger
from torch import nn
from toys import Known, dataset, generator, model_spec

import mcwm_envs
from mcwm_agents.agents.mcwm_plus.config import MCWMPlusConfig
from mcwm_agents.agents.mcwm_plus.guard import action_error_ratio
from mcwm_agents.agents.mcwm_plus.slow_reward import SlowReward, SlowRewardConfig
from mcwm_agents.agents.mcwm_plus.violation_budget import AdaptiveCost, AdaptiveCostConfig
from mcwm_agents.agents.mcwm_plus.world_model import ReroutedModel
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.interaction.episodes import collect_random
from mcwm_agents.world_models.stepped import SteppedEnsemble, SteppedEnsembleConfig

SMALL = {"hidden": [32, 32], "batch_size": 64, "learning_rate": 1e-2, "first_steps": 200, "refit_steps": 20}


def drifting(observes_position=False, episodes=8, length=400):
    """The action is a velocity, and the reward is the position less half the squared action."""
    parts = []
    for action in 2 * torch.rand(episodes, length, generator=generator()) - 0.5:
        position = torch.cat([torch.zeros(1), 0.01 * action.cumsum(0)])
        velocity = torch.cat([torch.zeros(1), action])
        obs = torch.stack([velocity, position * observes_position], dim=-1)
        parts.append(Transitions.of(obs[:-1], action[:, None], position[1:] - 0.5 * action**2, obs[1:]))
    return Transitions.join(*parts)


def fitted_slow_reward(rows, config=SlowRewardConfig(horizon=100)):  # noqa: B008
    slow = SlowReward(config, rows.action.shape[1], "cpu")
    slow.decide(rows)
    slow.refit(rows)
    return slow


def test_a_hidden_position_is_rewarded_by_its_change():
    rows = drifting()
    slow = fitted_slow_reward(rows)
    action, first = rows.action[:, 0], torch.arange(len(rows)) % 400 == 0
    # Half of this step's move is linear in the action's change, and so is counted with the fast part.
    expected = -0.5 * action**2 + 100 * 0.01 * (action + action.roll(1)) / 2 * ~first
    assert (slow.relabel_consecutive(rows).reward - expected).abs().mean() < 0.02
    assert slow.with_level(rows).reward[0] - rows.reward[0] == pytest.approx(1.0, abs=0.05)


def test_a_calibrated_simulators_own_action_cost_is_replaced_by_the_targets():
    target = drifting()
    practice = replace(target, reward=target.reward - 2 * target.action[:, 0] ** 2)
    slow = fitted_slow_reward(target)
    relabelled, level = slow.relabel_consecutive(target).reward, slow.level
    slow.refit_to_practice(practice)
    torch.testing.assert_close(slow.as_in_target(practice).reward, target.reward, atol=1e-3, rtol=0)
    assert torch.allclose(slow.relabel_consecutive(target).reward, relabelled, atol=1e-3)
    assert slow.level == pytest.approx(level, abs=1e-3)


def test_a_penalty_is_no_change_in_the_slow_part():
    rows = drifting()
    hit = (torch.arange(len(rows)) == 100).float()
    rows = replace(rows, reward=rows.reward - 5 * hit, violation=hit)
    relabelled = fitted_slow_reward(rows).relabel_consecutive(rows).reward
    torch.testing.assert_close(relabelled[100:102], -0.5 * rows.action[100:102, 0] ** 2, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("rows", "config"),
    [
        (drifting(observes_position=True), SlowRewardConfig()),
        (replace(drifting(), reward=torch.randn(3200, generator=generator())), SlowRewardConfig()),
        (replace(drifting(), reward=torch.ones(3200)), SlowRewardConfig()),
        (drifting(episodes=50, length=1), SlowRewardConfig()),
        (drifting(), None),
    ],
    ids=["observed", "noise", "constant", "one-step episodes", "switched off"],
)
def test_other_rewards_are_left_alone(rows, config):
    slow = fitted_slow_reward(rows, config)
    assert torch.equal(slow.with_level(slow.relabel_consecutive(rows)).reward, rows.reward)


@pytest.mark.parametrize("task", mcwm_envs.TASKS)
def test_of_the_papers_tasks_only_ant_has_a_slow_reward(task):
    rows = collect_random(gym.make(task, domain="simulator"), range(3000), 0, "cpu")
    assert fitted_slow_reward(rows).active == ("Ant" in task)


@pytest.mark.parametrize(
    ("budget", "violations", "factor"),
    [(2, 2, 1), (2, 3, math.exp(0.5)), (2, 90, math.e), (2, 0, 1 / math.e), (0, 0, 1), (0, 1, math.e)],
)
def test_the_cost_follows_an_episodes_excess_over_the_budget(budget, violations, factor):
    cost = AdaptiveCost(budget, AdaptiveCostConfig(initial=2, rate=0.01))
    for step in range(100):
        assert cost.value == 2
        cost.add(step < violations, ended=step == 99)
    assert cost.value == pytest.approx(2 * factor)


def test_the_cost_stays_within_its_bounds_and_leaves_one_at_once():
    cost = AdaptiveCost(0.5, AdaptiveCostConfig(lowest=0.5, highest=3, rate=1))
    for violated, value in ((True, 3), (False, 0.5)):
        for _ in range(20):
            cost.add(violated, ended=True)
        assert cost.value == pytest.approx(value)
    cost.add(True, ended=True)
    assert cost.value == pytest.approx(0.5 * math.exp(0.5))
    assert AdaptiveCost(None, AdaptiveCostConfig()).value == 0


def pushed(gain=1.0, offset=0.0):
    return lambda obs, action: (obs + gain * action + offset, obs[:, 0])


@pytest.mark.parametrize(
    ("gain", "offset"), [(1, 0), (1, 0.5), (0.2, 0), (4, 0), (0, 0), (-0.2, 0), (-1, 0.5)]
)
def test_the_guards_ratio_is_above_1_only_if_actions_work_backward(gain, offset):
    """Actions have the variance 1/3, and the true gain is 1."""
    rows, others = dataset(pushed(), 20_000), dataset(pushed(), 20_000, seed=1).action
    expected = ((gain - 1) ** 2 / 3 + offset**2) / ((gain**2 + 1) / 3 + offset**2)
    ratio = action_error_ratio(Known(pushed(gain, offset)), rows, others, torch.ones(2))
    assert ratio == pytest.approx(expected, abs=0.04)
    assert (ratio > 1) == (gain < 0)


def test_a_refit_draws_its_share_from_the_recent_rows():
    model = SteppedEnsemble("direct", SteppedEnsembleConfig(**SMALL, recent_rows=100), model_spec())
    rows, seen = replace(dataset(pushed(), 1000), reward=torch.arange(1000.0)), []
    model.loss = lambda x, y, loss=model.loss: (seen.append(y[..., -1]), loss(x, y))[1]
    model.learn(rows, 40)
    assert (torch.stack(seen) >= 900).float().mean() == pytest.approx(0.5 + 0.5 * 0.1, abs=0.02)


def test_the_weighted_likelihood_is_the_plain_one_times_the_predicted_sd():
    model = SteppedEnsemble("direct", SteppedEnsembleConfig(**SMALL, bound_penalty=0), model_spec())
    x, y = model.standardised(dataset(pushed(), 50))
    mean, variance = model(x)
    sd = variance.sqrt()
    likelihood = -2 * torch.distributions.Normal(mean, sd).log_prob(y) - math.log(2 * math.pi)
    expected = (sd.detach() * likelihood).mean((1, 2)).sum()
    slopes = (torch.autograd.grad(loss, model.net.tensors()) for loss in (model.loss(x, y), expected))
    torch.testing.assert_close(*slopes)


class Latecomer(nn.Module, Known):
    """Useless until its first refit, and exact from then on. It notes the rows that it is given."""

    def __init__(self):
        nn.Module.__init__(self)
        Known.__init__(self, pushed(gain=0))
        self.trained_on, self.judged_on = set(), []

    def fit(self, train, holdout):
        self.trained_on |= {*train.obs[:, 0].tolist(), *holdout.obs[:, 0].tolist()}

    def refit(self, train, holdout):
        self.fit(train, holdout)
        self.dynamics = kinked

    def predict(self, obs, action, generator=None):
        self.judged_on.append(obs[:, 0].tolist())
        return super().predict(obs, action)


def kinked(obs, action):
    return obs + action.abs(), obs[:, 0]


def rerouter(**settings):
    late = Latecomer()
    config = MCWMPlusConfig(ensemble=SMALL, residual={"epochs": 3}, **settings)
    world = ReroutedModel(config, {"late": lambda *_: late}, model_spec(), make_replay=None)
    world.fit_simulator(dataset(pushed(), 300), 300)
    world.begin_domain()
    return world, late


def test_the_route_changes_as_rows_arrive_and_is_judged_on_rows_that_no_candidate_trained_on():
    (world, late), rows = rerouter(), dataset(kinked, 450, seed=1)
    for model in (world.router.candidates["tuned"], world.router.candidates["direct"]):
        model.learn = lambda part, steps, learn=model.learn: (late.fit(part, part), learn(part, steps))
    for count in range(100, 451, 50):
        # A window, as when the replay has outgrown `max_rows`.
        first = max(count - 300, 0)
        world.fit_target(rows[first:count], count, Logger(None, []))

    assert [(entry["target_rows"], entry["selected"] == "late") for entry in world.router.rounds] == [
        (100, False),
        (200, True),
        (400, True),
    ]
    states = rows.obs[:, 0].tolist()
    # The deployed model's error is also logged on each 50 new rows.
    judged = [part for part in late.judged_on if len(part) != 50]
    assert judged == [states[9:100:10], states[109:200:10], states[209:400:10]]
    assert late.trained_on == set(states) - set(states[9::10])


def test_the_tuned_model_starts_as_the_simulators_which_then_stays_as_it_is():
    world, _ = rerouter(route="tuned", rerouting=None)
    rows = dataset(pushed(), 100, seed=1)
    before = world.sim_model.predict(rows.obs, rows.action).next_obs
    moments = world.sim_model.optimiser.state_dict()["state"][2]["exp_avg"].clone()
    world.fit_target(rows, 100, Logger(None, []))
    assert torch.equal(world.router.candidates["tuned"].inputs.mean, world.sim_model.inputs.mean)
    assert world.router.candidates["tuned"].optimiser.state_dict()["state"][2]["step"] == 400
    assert torch.equal(world.sim_model.predict(rows.obs, rows.action).next_obs, before)
    assert torch.equal(world.sim_model.optimiser.state_dict()["state"][2]["exp_avg"], moments)
    assert world.router.selected == "tuned"
    assert not world.routes_at(10**9)
