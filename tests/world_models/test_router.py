import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import Known, dataset, generator, model_spec, same

from mcwm_agents.agents.mcwm import MCWMConfig
from mcwm_agents.data.transitions import Transitions, joint
from mcwm_agents.errors import TrainingError
from mcwm_agents.nn.optimiser import copy_weights
from mcwm_agents.saving.state import snapshot
from mcwm_agents.streams import Streams
from mcwm_agents.world_models import router as routed
from mcwm_agents.world_models.candidates import paper_ensemble, routed_candidates
from mcwm_agents.world_models.residual.cache import PredictionCache
from mcwm_agents.world_models.router import Router, lowest_risk, risk, risk_scale
from mcwm_agents.world_models.splits import RandomSplitter, SplitConfig


def curved(obs, action):
    return obs + torch.sin(3 * obs.flip(1) * action + 2 * obs), torch.cos(3 * obs[:, 0] * action[:, 0])


def curved_and_shifted(obs, action):
    next_obs, reward = curved(obs, action)
    return next_obs + 0.5 * action + 0.3 * obs**2, reward


def linear(obs, action):
    return 0.5 * obs + 0.1 * action, obs[:, 0]


def fit(simulator, target, epochs=2, **settings):
    ensemble = {"hidden": (32, 32), "epochs": epochs, "learning_rate": 1e-2, "refit_epochs": 1}
    residual = {"epochs": epochs, "refit_epochs": 1}
    config = MCWMConfig(ensemble=ensemble, residual=residual, **settings)
    spec = model_spec()
    simulated, direct = (paper_ensemble(name, config.ensemble, spec) for name in ("simulator", "direct"))
    simulated.fit_simulator(dataset(simulator, 4000, seed=1), 10, spec.timer)
    candidates = routed_candidates(simulated, config.residual, {"direct": direct}, None, spec)
    world = Router(candidates, RandomSplitter(config.split, 10, spec.streams["split"]), spec)
    world.route(target, 0, config.route)
    world.models = candidates | {"simulator": simulated}
    return world


def parts(rows, stream=None):
    splitter = RandomSplitter(SplitConfig(), 10, stream or Streams(0)["split"])
    found = splitter.for_routing(dataset(linear, rows), 0)
    return found.train_index, found.holdout_index, found.calibration_index


def test_the_split_is_80_10_10():
    assert [len(part) for part in parts(10_000)] == [8000, 1000, 1000]


@given(st.integers(10, 500), st.integers(0, 99))
def test_the_split_uses_every_row_once(rows, seed):
    assert sorted(torch.cat(parts(rows, generator(seed))).tolist()) == list(range(rows))


def test_risk_by_hand():
    # On the fit rows Δs has SDs 2 and 0 (which counts as 1), and r has SD 5. Those of s' are 7 and 1.
    fit_rows = Transitions.of([[0, 1], [10, 3]], torch.zeros(2, 1), [0, 10], [[0, 7], [14, 9]])
    calibration = Transitions.of(torch.zeros(2, 2), torch.zeros(2, 1), [5, 0], [[2, 3], [4, 0]])
    zero = Known(lambda obs, action: (obs, torch.zeros(2)))
    squares = 1 + 9 + 1 + 4 + 0 + 0
    assert risk(zero, calibration, risk_scale(fit_rows)) == pytest.approx(math.sqrt(squares / 6))


def test_the_rounding_of_a_clock_is_no_spread():
    time = (0.1 * torch.arange(1001, dtype=torch.float64)).float()[:, None]
    assert time.diff(dim=0).std() > 1e-6
    rows = Transitions.of(time[:-1], torch.zeros(1000, 1), torch.zeros(1000), time[1:])
    assert risk_scale(rows).tolist() == [1, 1]


def test_a_shared_hard_part_and_a_simple_shift_route_residual():
    world = fit(curved, dataset(curved_and_shifted, 150), epochs=60)
    assert world.selected == "residual"
    assert world.risks["residual"] < world.risks["direct"] / 1.7


def test_a_misleading_simulator_routes_direct():
    world = fit(curved, dataset(linear, 150), epochs=60)
    assert world.selected == "direct"
    assert world.risks["direct"] < world.risks["residual"] / 1.7


def test_a_tie_goes_to_residual(monkeypatch):
    monkeypatch.setattr(routed, "risk", lambda *_: 0.25)
    assert fit(curved, dataset(linear, 50)).selected == "residual"


def test_a_risk_that_is_not_finite_never_wins():
    assert lowest_risk({"residual": math.nan, "direct": 9.0, "third": 8.0}) == "third"
    with pytest.raises(TrainingError, match="finite"):
        lowest_risk({"residual": math.nan, "direct": math.inf})


def test_calibration_rows_change_the_risks_and_no_weight():
    rows = dataset(curved_and_shifted, 200)
    fit_rows, _, calibration = parts(200)

    def fit_with_spoiled(index):
        spoiled = rows[torch.arange(200)]
        for column in (spoiled.obs, spoiled.action, spoiled.reward, spoiled.next_obs):
            column[index] *= 3
        state = snapshot(fit(curved, spoiled))
        return state | state["candidates"]

    original, changed, control = map(fit_with_spoiled, (calibration[:0], calibration, fit_rows[:1]))
    for name in ("direct", "residual", "scale"):
        assert same(original[name], changed[name])
        assert not same(original[name], control[name])
    assert all(original["risks"][name] != changed["risks"][name] for name in ("direct", "residual"))


@pytest.mark.parametrize(("route", "idle"), [("direct", "residual"), ("residual", "direct")])
def test_a_refit_moves_the_deployed_candidate_alone(route, idle):
    world = fit(curved, dataset(linear, 100), route=route)
    before = {name: copy_weights(world.models[name]) for name in ("simulator", route, idle)}
    world.refit(dataset(linear, 200), first_row=0)
    unchanged = {name for name, weights in before.items() if same(weights, world.models[name].state_dict())}
    assert unchanged == {"simulator", idle}


@pytest.mark.parametrize("route", ["direct", "residual"])
def test_refit_holdouts_were_never_trained_on_and_only_the_residual_is_weighted(route):
    rows = replace(dataset(linear, 300), reward=torch.arange(300.0))
    world = fit(curved, rows[:100], route=route)
    calls = [(used.train, used.holdout) for used in (world.refit(rows[:200], 0), world.refit(rows[45:], 45))]

    trained = set(parts(100)[0].tolist()).union(*(train.reward.tolist() for train, _ in calls))
    held = set().union(*(holdout.reward.tolist() for _, holdout in calls))
    assert (len(trained), len(held), trained & held) == (270, 30, set())
    assert (calls[0][0].weight < 1).any() == (route == "residual")


def test_cached_predictions_equal_new_ones_and_each_full_block_is_predicted_once():
    rows, asked = dataset(linear, 2_300), []
    kept = PredictionCache(Known(lambda obs, action: asked.append(len(obs)) or linear(obs, action)))
    for start, stop, predicted in ((0, 1_200, 1_200), (0, 2_000, 1_000), (700, 2_300, 600)):
        asked.clear()
        window = rows[start:stop]
        torch.testing.assert_close(kept(window, start), joint(window.next_obs, window.reward))
        assert sum(asked) == predicted
    others = dataset(linear, 1_600, seed=1)
    torch.testing.assert_close(kept(others, 700), joint(others.next_obs, others.reward))
