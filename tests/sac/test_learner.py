"""The policy's equations, against cases small enough to work out on paper."""

import math
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from toys import dataset, generator, plain_forward, same

from mcwm_agents.data.transitions import Transitions
from mcwm_agents.nn.mlp import MLP
from mcwm_agents.nn.optimiser import copy_weights
from mcwm_agents.sac.config import PolicyConfig, SACConfig
from mcwm_agents.sac.learner import Learner, RewardScale
from mcwm_agents.sac.networks import ActionBounds, Actor, Critics

# Actions 3 and 0 in [-1, 3] are 1 and -0.5 inside the networks.
BATCH = Transitions.of([[1.0], [2.0]], [[3.0], [0.0]], [1.0, -1.0], [[2.0], [4.0]], terminated=[0, 1])
NOISE = torch.zeros(2, 1)


def make_learner(net_arch=(), dtype=torch.float32, **settings):
    policy = PolicyConfig(net_arch=net_arch)
    actor = Actor(1, ActionBounds([-1.0], [3.0]), policy, generator(1), dtype)
    critics = Critics(1, 1, policy, generator(2), dtype)
    return Learner(actor, critics, deepcopy(critics), SACConfig(**settings), generator(3))


@pytest.fixture
def learner():
    """Q_j = j·s + a for j = 1, 2, 3; the targets are 10 higher; the actor plays 0.5 with log π = -1."""
    learner = make_learner()
    for critics, offset in ((learner.critics, 0), (learner.target_critics, 10)):
        weight, bias = critics.net.layers[0]
        weight.data = torch.tensor([[[1.0], [1.0]], [[2.0], [1.0]], [[3.0], [1.0]]])
        bias.data.fill_(offset)
    learner.actor.sample = lambda obs, noise: (torch.full((2, 1), 0.5), torch.full((2,), -1.0))
    return learner


def test_critic_target(learner):
    # 1 + 0.99·(min(12.5, 14.5, 16.5) + 0.2·1), and the terminal row keeps its reward alone.
    target = learner.critic_target(BATCH, BATCH.reward, *learner.actor.sample(BATCH.next_obs, NOISE))
    assert target.tolist() == pytest.approx([13.573, -1])


def test_critic_loss(learner):
    # Q is (2, 3, 4) and (1.5, 3.5, 5.5), with sample SDs 1 and 2. Squared errors sum to 2 and 14.75.
    weighted = replace(BATCH, weight=torch.tensor([1.0, 0.5]))
    loss = learner.critic_loss(weighted, torch.tensor([3.0, 2.0]))
    assert loss.item() == pytest.approx((2 + 0.5 * 14.75) / 6 + 0.01 * 1.5)


def test_actor_loss(learner):
    # Means 2.5 and 4.5 less two SDs leave 0.5 each. The stored actions are 0.5 and 1 away.
    loss, entropy = learner.actor_loss(BATCH, NOISE)
    assert loss.item() == pytest.approx(-0.2 - 0.5 + 1e-3 * (0.25 + 1) / 2)
    assert entropy.item() == 1


def test_log_density_matches_torch_distributions():
    actor = Actor(3, ActionBounds([-1, -1], [1, 1]), PolicyConfig(net_arch=[8]), generator())
    obs = torch.randn(50, 3, generator=generator(1))
    action, log_prob = actor.sample(obs, torch.randn(50, 2, generator=generator(2)))
    mean, log_std = actor.net(obs)[0].double().chunk(2, dim=-1)
    squashed = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    torch.testing.assert_close(
        log_prob.double(), squashed.log_prob(action.double()).sum(-1), atol=1e-2, rtol=0
    )
    torch.testing.assert_close(actor.act(obs), mean.tanh().float())
    torch.testing.assert_close(actor.act(obs, generator(2)), action)


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_the_losses_and_their_gradients_match_plain_float32_autograd(native, dtype, tolerance, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    batch = dataset(lambda obs, action: (obs + action, obs[:, 0]), 256, obs_size=1)

    def losses_and_gradients():
        learner = make_learner([64, 64, 64], dtype)
        noise = torch.randn(256, 1, generator=generator())
        target = learner.critic_target(batch, batch.reward, *learner.actor.sample(batch.next_obs, noise))
        critic_loss, (actor_loss, _) = learner.critic_loss(batch, target), learner.actor_loss(batch, noise)
        for loss, part in ((critic_loss, learner.critics), (actor_loss, learner.actor)):
            yield loss
            yield torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(part.parameters()))])

    fast = list(losses_and_gradients())
    monkeypatch.setattr(MLP, "forward", plain_forward)
    for ours, expected in zip(fast, losses_and_gradients(), strict=True):
        assert (ours - expected).norm() <= tolerance * expected.norm()


def test_actor_and_polyak_step_at_every_second_update():
    learner = make_learner([8])
    actor, target, critics = map(copy_weights, (learner.actor, learner.target_critics, learner.critics))
    learner.update(BATCH, BATCH)
    assert same(actor, learner.actor.state_dict()) and same(target, learner.target_critics.state_dict())
    assert not same(critics, learner.critics.state_dict())
    learner.update(BATCH, BATCH)
    assert not same(actor, learner.actor.state_dict())
    for name, value in learner.target_critics.state_dict().items():
        expected = 0.995 * target[name].double() + 0.005 * learner.critics.state_dict()[name].double()
        torch.testing.assert_close(value.double(), expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    ("settings", "alpha"),
    [({"target_entropy": 50}, 0.6), ({"target_entropy": -5e3}, 0.01), ({"ent_coef": 0.9}, 0.9)],
)
def test_alpha_follows_the_entropy_to_its_bounds(settings, alpha):
    learner = make_learner([8], learning_rate=0.2, **settings)
    for _ in range(60):
        learner.update(BATCH, BATCH)
    assert learner.alpha.item() == pytest.approx(alpha)


@pytest.mark.parametrize(("delay", "steps"), [(1, [1, 2, 3, 4]), (2, [0, 1, 1, 2])])
def test_alpha_steps_before_the_critics_and_the_target_uses_it(delay, steps):
    """Adam's first steps are as large as its rate, and the entropy is far below this target."""
    learner = make_learner([8], learning_rate=0.01, target_entropy=1e4, learner={"ent_coef_delay": delay})
    seen, critic_target = [], learner.critic_target
    learner.critic_target = lambda *args: seen.append(learner.alpha.item()) or critic_target(*args)
    for _ in steps:
        learner.update(BATCH, BATCH)
    assert seen == pytest.approx([0.2 * math.exp(0.01 * count) for count in steps], rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "critic_bounds", "head_bound"),
    [
        ({}, [1 / 20, 1 / 10, 1], 0.003),
        ({"critic_init": "fan_in", "actor_head_bound": None}, [1 / 2, 1 / 20, 1 / 10], 0.1),
    ],
)
def test_initial_weights_fill_their_bounds(settings, critic_bounds, head_bound):
    config = PolicyConfig(net_arch=[400, 100], n_critics=200, **settings)
    for layer, bound in zip(Critics(3, 1, config, generator()).net.layers, critic_bounds, strict=True):
        assert [tensor.abs().max().item() for tensor in layer] == pytest.approx([bound] * 2, rel=0.05)
    head = Actor(3, ActionBounds([-1.0], [1.0]), config, generator()).net.layers[-1][0]
    assert head.abs().max().item() == pytest.approx(head_bound, rel=0.05)


def test_reward_scale_averages_the_variance_and_does_not_shift():
    scale = RewardScale()
    # The sample variance is 200.
    np.testing.assert_allclose(
        scale(torch.tensor([0.0, 20.0]), 0.01), [0, 20 / math.sqrt(0.99 + 2)], rtol=1e-6
    )
    for _ in range(100):
        scale(torch.ones(4), 0.01)
    assert scale.variance.item() == pytest.approx(2.99)


def test_the_cost_is_charged_to_a_copy():
    rows = replace(BATCH, violation=torch.tensor([0.0, 1.0]))
    assert rows.charged(4).reward.tolist() == [1, -5]
    assert rows.reward.tolist() == [1, -1]
