import math
from dataclasses import replace

import pytest
import torch
from toys import Known, dataset, generator

from mcwm_agents.data.transitions import Transitions
from mcwm_agents.world_models.base import state_errors
from mcwm_agents.world_models.confidence import Confidence, ConfidenceConfig
from mcwm_agents.world_models.imagination import Imagination, RowTests


def make_confidence(**settings):
    return Confidence(2, 1, ConfidenceConfig(hidden=(32, 32), **settings), generator())


def still(obs, action):
    return obs, obs[:, 0]


def idle(obs, generator=None):
    return torch.zeros(len(obs), 1)


def test_the_error_is_the_mean_square_over_state_coordinates():
    rows = Transitions.of([[0, 0]], [[0]], [99], [[1, 3]])
    assert state_errors(Known(still).predict(rows.obs, rows.action), rows).tolist() == [5]


def test_confidence_and_its_error_scale_by_hand():
    confidence = make_confidence()
    # τ = 0.9·0.001 + 0.1·0.991 = 0.1
    c = confidence.log_confidence(torch.tensor([0.0, 0.1, 0.991, 1.9, 9.9])).exp()
    assert c.tolist() == pytest.approx([1, 0.5, 1 / 10.91, 0.05, 0.01], rel=1e-5)

    exact = make_confidence(error_scale_rate=1)
    assert exact.log_confidence(torch.zeros(3)).tolist() == [0, 0, 0]
    assert exact.error_scale == pytest.approx(1e-8)


def test_the_target_by_hand():
    confidence = make_confidence()
    weight, bias = confidence.target_net.layers[-1]
    weight.data.zero_(), bias.data.fill_(math.log(math.e**2 - 1))  # Q̄Δ = -2
    target = confidence.target(torch.tensor([-0.3, -0.3]), torch.tensor([0.0, 1.0]), torch.zeros(2, 6))
    assert target.tolist() == pytest.approx([-1.3, -0.3])


@pytest.mark.parametrize(("terminated", "weight"), [(0.0, 0.25), (1.0, 0.5)])
def test_a_uniform_error_gives_the_analytic_weight(terminated, weight):
    # c = 1/2 everywhere, so QΔ = log c/(1 − 0.5), or log c where every row is terminal.
    rows = replace(dataset(still, 500), terminated=torch.full((500,), terminated))
    model = Known(lambda obs, action: still(obs + 0.1, action))
    confidence = make_confidence(error_scale_rate=1, steps=500, learning_rate=3e-3, tau=0.05)
    confidence.train(rows, model, idle)
    assert confidence.weights(rows.obs, rows.action, torch.zeros(500, 3)).mean() == pytest.approx(
        weight, rel=0.05
    )


def test_weights_fall_where_the_model_is_wrong():
    rows = dataset(still, 2000)
    model = Known(lambda obs, action: still(obs + torch.where(obs[:, :1] > 0.4, 1.0, 0.01), action))
    confidence = make_confidence()
    # As many rounds as a run of the paper's has.
    for _ in range(40):
        confidence.train(rows, model, idle)
    test = dataset(still, 500, seed=1)
    weights = confidence.weights(test.obs, test.action, torch.zeros(500, 3))
    assert weights[test.obs[:, 0] > 0.6].max() < 0.01 < 0.2 < weights[test.obs[:, 0] < -0.2].min()
    assert weights.max() <= 1


class SecondCoordinate:
    """A confidence critic that reads a row's weight from its state."""

    def weights(self, obs, action, spread):
        return obs[:, 1]


def test_imagination_screens_counts_and_labels_rows_and_keeps_rewards_physical():
    # The rows: non-finite, implausible, too light, kept, kept with both flags.
    obs = torch.tensor([[math.nan, 1], [99, 1], [1, 0.01], [2, 0.02], [3, 0.5]])
    tests = RowTests(
        terminated=lambda rows: rows.next_obs[:, 0] > 2.5,
        violation=lambda rows: rows.next_obs[:, 0] == 3,
        plausible=lambda rows: rows.next_obs[:, 0] < 10,
        min_weight=0.01,
    )
    imagination = Imagination(generator())
    outcome = imagination.roll_out(obs, idle, Known(still), tests, SecondCoordinate())

    rows = imagination.rows
    assert rows.reward.tolist() == [2, 3]
    assert rows.weight.tolist() == pytest.approx([0.02, 0.5])
    assert rows.terminated.tolist() == rows.violation.tolist() == [0, 1]
    assert imagination.totals == {"non_finite": 1, "implausible": 1, "low_weight": 1, "kept": 2}
    assert (outcome["rejection_rate"], outcome["non_finite_rate"]) == (1 / 4, 1 / 5)

    imagination.roll_out(obs, idle, Known(still), RowTests(tests.terminated))
    assert imagination.rows.weight[2:].tolist() == [1] * 4


def test_a_rollout_may_keep_nothing():
    imagination = Imagination(generator())
    obs = torch.full((3, 2), math.inf)
    outcome = imagination.roll_out(obs, idle, Known(still), RowTests(lambda rows: rows.reward > 0))
    assert imagination.rows is None
    assert outcome == {"non_finite_rate": 1, "low_weight_rate": 0, "kept_rate": 0}
