import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from toys import dataset, generator, same, split

from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import TrainingError
from mcwm_agents.nn.mlp import MLP
from mcwm_agents.nn.optimiser import copy_weights
from mcwm_agents.world_models.ensemble import Ensemble, EnsembleConfig
from mcwm_agents.world_models.fitting import FitConfig, fit_with_early_stopping
from mcwm_agents.world_models.termination import TerminationHead, TerminationHeadConfig


def constant_ensemble(means, log_variance):
    """One state coordinate. Member k predicts `means[k]` for both Δs and r."""
    ensemble = Ensemble(1, 1, EnsembleConfig(members=len(means), hidden=()), generator())
    weight, bias = ensemble.net.layers[0]
    weight.data.zero_()
    bias.data = torch.tensor([[[mean, mean, log_variance, log_variance]] for mean in means])
    return ensemble


def softly_bounded(value):
    value = 0.5 - math.log1p(math.exp(0.5 - value))
    return -10 + math.log1p(math.exp(value + 10))


@pytest.mark.parametrize("raw", [-30.0, -1.0, 30.0])
def test_loss_is_the_bounded_gaussian_likelihood(raw):
    loss = constant_ensemble([0.0, 3.0], raw).loss(torch.zeros(2, 1, 2), torch.ones(2, 1, 2))
    bounded = softly_bounded(raw)
    assert -10 <= bounded < 0.51
    assert loss.item() == pytest.approx((1 + 4) / math.exp(bounded) + 2 * bounded + 4 * 0.01 * 10.5, rel=1e-5)


def test_mean_spread_and_draws_are_in_physical_units():
    ensemble = constant_ensemble([-1.0, 1.0, 3.0], -5.0)
    ensemble.targets.mean.fill_(10), ensemble.targets.scale.fill_(2)
    obs, action = torch.full((6000, 1), 100.0), torch.zeros(6000, 1)
    next_obs, reward, spread = ensemble.predict(obs, action)
    assert (next_obs[0, 0], reward[0], spread[0].tolist()) == (112, 12, [4, 4])

    draws = ensemble.predict(obs, action, generator(1)).reward
    for centre in (8, 12, 16):
        member = draws[(draws - centre).abs() < 2]
        assert len(member) == pytest.approx(2000, rel=0.1)
        assert member.std().item() == pytest.approx(2 * math.exp(softly_bounded(-5) / 2), rel=0.1)


def test_learns_a_mean_and_its_noise_and_a_refit_keeps_the_normalisers():
    def dynamics(obs, action, gain=1.0):
        noise = torch.randn(len(obs), generator=generator(len(obs)))
        return obs + gain * action, 5 * obs[:, 0] + 0.5 * noise

    config = EnsembleConfig(hidden=(32, 32), epochs=40, learning_rate=1e-2)
    ensemble, test = Ensemble(2, 1, config, generator()), dataset(dynamics, 2000, seed=2)
    ensemble.fit(split(dataset(dynamics, 1500), dataset(dynamics, 300, seed=1)))
    assert (ensemble.predict(test.obs, test.action).next_obs - test.next_obs).abs().mean() < 0.02
    noise = ensemble.predict(test.obs, test.action, generator()).reward - 5 * test.obs[:, 0]
    assert noise.std().item() == pytest.approx(0.5, rel=0.2)

    normalisers = [copy_weights(ensemble.inputs), copy_weights(ensemble.targets)]
    ensemble.refit(
        split(*(dataset(lambda o, a: dynamics(o, a, 2.0), rows, seed=rows) for rows in (1500, 300)))
    )
    assert (ensemble.predict(test.obs, test.action).next_obs - test.obs - 2 * test.action).abs().mean() < 0.1
    assert all(map(same, normalisers, [ensemble.inputs.state_dict(), ensemble.targets.state_dict()]))


def fit_with_errors(errors, first):
    net, seen = torch.nn.Linear(1, 1), []

    def holdout_error():
        seen.append(net.bias.item())
        return torch.tensor(errors[len(seen) - 1])

    config = FitConfig(epochs=len(errors), patience=4, refit_patience=2)
    fit_with_early_stopping(
        net, lambda: torch.arange(1), lambda _: net(torch.ones(1)).sum(), holdout_error, config, first
    )
    return len(seen), seen.index(net.bias.item())


def test_stops_early_and_keeps_the_best_epoch():
    errors = [5.0, 3.0, 4.0, 4.0, 2.0, 6.0, 6.0, 6.0, 6.0, 0.0]
    assert fit_with_errors(errors, first=True) == (9, 4)
    assert fit_with_errors(errors, first=False) == (4, 1)
    with pytest.raises(TrainingError, match="diverged"):
        fit_with_errors([math.nan] * 3, first=True)


def test_each_member_keeps_its_own_best_epoch_until_all_have_stalled():
    errors = torch.tensor([[3.0, 5], [1, 4], [2, 3], [2, 2], [2, 1], [2, 6], [2, 6], [0, 0]])
    net, seen = MLP((1, 1), "relu", generator(), members=2), []

    def holdout_error():
        seen.append(net.layers[0][1].flatten().tolist())
        return errors[len(seen) - 1]

    config, x = FitConfig(patience=2), torch.ones(1, 1)
    fit_with_early_stopping(net, lambda: torch.arange(1), lambda _: net(x).sum(), holdout_error, config, True)
    assert len(seen) == 7
    assert net.layers[0][1].flatten().tolist() == [seen[1][0], seen[4][1]]


def test_an_ensemble_stops_on_its_likelihood():
    """The means are right from the start, so their squared error would never improve on the first epoch."""
    rows = Transitions.of(*torch.zeros(2, 8, 1), torch.zeros(8), torch.zeros(8, 1))
    ensemble = constant_ensemble([0.0, 0.0], -1.0)
    ensemble.refit(split(rows, rows))
    assert ensemble.net.layers[0][1][0, 0, 2].item() == pytest.approx(-1 - 20 * 1e-3, abs=1e-3)


def test_the_termination_head_waits_for_twenty_terminal_rows_then_learns_the_boundary():
    rows = dataset(lambda obs, action: (obs + action, obs[:, 0]), 3000)
    ended = rows.next_obs[:, 0] > 1
    rows = Transitions.of(rows.obs, rows.action, rows.reward, rows.next_obs, ended)
    head = TerminationHead(2, 1, TerminationHeadConfig(learning_rate=1e-2, epochs=30), generator())
    twentieth = int(np.flatnonzero(ended)[19])

    head.refit(rows[:10], rows[10:twentieth])
    assert not head.fitted and not head(rows).any()
    head.refit(rows[:10], rows[10 : twentieth + 1])
    assert head.fitted
    head.refit(rows[:2000], rows[2000:2300])
    assert ((head(rows[2300:]) > 0.5) == ended[2300:]).float().mean() > 0.98


def test_the_head_gives_a_probability_and_only_while_over_two_rows_in_a_hundred_are_terminal():
    head = TerminationHead(2, 1, TerminationHeadConfig(learning_rate=1e-2, refit_epochs=100), generator())
    alike = Transitions.of(torch.ones(2000, 2), torch.ones(2000, 1), torch.ones(2000), torch.ones(2000, 2))
    for every, probability in ((4, 0.25), (50, 0), (40, 0.025)):
        rows = replace(alike, terminated=(torch.arange(2000) % every == 0).float())
        head.refit(rows[:1600], rows[1600:])
        assert head(rows[:1]).item() == pytest.approx(probability, rel=0.1)


def test_a_head_that_finds_no_termination_shows_in_its_recall():
    head, rows = (
        TerminationHead(2, 1, TerminationHeadConfig(), generator()),
        dataset(lambda o, a: (o, a[:, 0]), 100),
    )
    assert "termination_recall" not in head.errors(rows)
    errors = head.errors(replace(rows, terminated=(torch.arange(100) < 2).float()))
    assert (errors["termination_error"], errors["termination_recall"]) == (pytest.approx(0.02), 0)
