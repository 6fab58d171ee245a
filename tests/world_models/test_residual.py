from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pysindy import STLSQ, PolynomialLibrary
from sklearn.linear_model import Ridge
from toys import Known, dataset, generator, split

from mcwm_agents.data.transitions import Transitions
from mcwm_agents.data.units import make_units
from mcwm_agents.errors import InputError
from mcwm_agents.world_models.residual.config import ProximityConfig, ResidualConfig
from mcwm_agents.world_models.residual.features import FeatureLibrary
from mcwm_agents.world_models.residual.model import DenseResidual, SparseResidual
from mcwm_agents.world_models.residual.proximity import proximity_weights
from mcwm_agents.world_models.residual.sparse import SparseCorrection

NAMES = ["p", "q"], ["u"]


def simulator(obs, action):
    return obs + torch.tanh(3 * obs.flip(1)) * action, obs.sum(1)


def shifted(shift, reward_shift=lambda p, q, u: 0):
    def dynamics(obs, action):
        next_obs, reward = simulator(obs, action)
        inputs = obs[:, 0], obs[:, 1], action[:, 0]
        return next_obs + torch.stack(shift(*inputs), dim=1), reward + reward_shift(*inputs)

    return dynamics


def polynomial(p, q, u):
    return 0.3 - 0.8 * q * u, 2 * p**2 + 0.5 * u


def fitted(dynamics, holdout_dynamics=None, **settings):
    residual = SparseResidual(Known(simulator), 2, 1, ResidualConfig(**{"epochs": 3} | settings), generator())
    residual.fit(split(dataset(dynamics, 2000), dataset(holdout_dynamics or dynamics, 300, seed=1)))
    return residual


def terms(residual):
    sparse = residual.sparse
    names = sparse.library.names(NAMES[0] + NAMES[1])
    return [
        {names[k]: c for k, c in enumerate(row.tolist()) if c} for row in sparse.coefficients / sparse.scale
    ]


def additions(residual):
    return int(residual.sparse.deployed.sum()) - 10


def test_recovers_a_planted_polynomial_shift():
    residual = fitted(shifted(polynomial))
    assert terms(residual) == [
        pytest.approx({"1": 0.3, "q*u": -0.8}, abs=1e-3),
        pytest.approx({"p**2": 2, "u": 0.5}, abs=1e-3),
    ]
    assert additions(residual) == 0
    # 4 coefficients, and g with 4 inputs, 32 units and 2 outputs.
    assert residual.describe([*NAMES[0], *NAMES[1]])["state_parameters"] == 4 + (4 * 32 + 32) + (32 * 2 + 2)
    test = dataset(shifted(polynomial), 100, seed=2)
    torch.testing.assert_close(
        residual.predict(test.obs, test.action).next_obs, test.next_obs, atol=0.01, rtol=0
    )


@pytest.mark.parametrize("scaling", [False, True])
def test_exported_equations_evaluate_to_the_sparse_correction(scaling):
    draw = torch.randn(50, 3, generator=generator(2), dtype=torch.float64)
    # With scaling, one coordinate has a mean that is multiplied out, and one an offset that is not.
    x = draw * torch.tensor([0.01, 3, 2]) + torch.tensor([0.02, 1e6, 1]) if scaling else 2 * draw
    units = make_units(scaling, 2, np.array([-9.0]), np.array([7.0]))
    rows = Transitions.of(x[:, :2], x[:, 2:], x[:, 0], x[:, :2], dtype=units.dtype)
    units.fit(rows)
    inputs = units.rows_in(rows).inputs
    residual = SparseResidual(Known(simulator), 2, 1, ResidualConfig(), generator(), scaling)
    residual.inputs.fit(inputs[:20])
    residual.gap_scale.fill_(0.5 if scaling else 1)
    # Every kind of feature, with scales far from 1, and one coordinate left without a term.
    residual.sparse.scale.uniform_(0.1, 10, generator=generator())
    residual.sparse.coefficients[0].normal_(generator=generator(1))
    residual.sparse.support[0] = True

    scope = dict(zip("pqu", x.numpy().T, strict=True)) | {"sin": np.sin, "cos": np.cos}
    exec("\n".join(residual.equations(*NAMES, units)), scope)
    unit = 0.5 * x[:, 0].std(correction=0).item() if scaling else 1
    np.testing.assert_allclose(
        scope["delta_p"] / unit, residual._correction(inputs)[:, 0].detach(), atol=2e-4
    )
    assert scope["delta_q"] == 0


def test_the_library_starts_with_pysindys_polynomials():
    x = torch.randn(20, 5, generator=generator())
    library = FeatureLibrary(3, 2, (1, 3, 5))
    expected = PolynomialLibrary(degree=2).fit_transform(x.numpy())
    np.testing.assert_allclose(library(x)[:, : library.polynomials], np.asarray(expected), rtol=1e-6)
    assert library.size == len(set(library.names(list("abcde")))) == 21 + 8 * 3


def test_the_fit_equals_stlsq_with_its_ridge_on_the_full_design():
    x = 3 * torch.randn(60, 3, generator=generator()).double()
    gap = 0.1 * (torch.randn(60, 2, generator=generator(1)).double() + x[:, :2] * x[:, 2:])
    sparse = SparseCorrection(2, 1, ResidualConfig(ridge=5, additions={"rounds": 0}))
    sparse.fit(x, gap, x, gap)
    theta = np.asarray(PolynomialLibrary(degree=2).fit_transform(x.numpy()))
    theta = theta / np.sqrt((theta**2).mean(0))
    expected = STLSQ(threshold=0.05, alpha=5, unbias=False).fit(theta, gap.numpy()).coef_
    assert 0 < np.count_nonzero(expected) < expected.size
    np.testing.assert_allclose(sparse.coefficients[:, :10], expected, atol=1e-5)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_fit_that_runs_out_of_rounds_quietly_keeps_the_last(monkeypatch):
    monkeypatch.setattr("mcwm_agents.world_models.residual.sparse.THRESHOLD_ROUNDS", 1)
    x = 3 * torch.randn(60, 3, generator=generator()).double()
    gap = 0.1 * (torch.randn(60, 2, generator=generator(1)).double() + x[:, :2] * x[:, 2:])
    sparse = SparseCorrection(2, 1, ResidualConfig(ridge=5, additions={"rounds": 0}))
    sparse.fit(x, gap, x, gap)
    theta = np.asarray(PolynomialLibrary(degree=2).fit_transform(x.numpy()))
    dense = Ridge(5, fit_intercept=False).fit(theta / np.sqrt((theta**2).mean(0)), gap.numpy()).coef_
    np.testing.assert_allclose(sparse.coefficients[:, :10], dense * (abs(dense) >= 0.05), atol=1e-5)


def wave(size):
    return shifted(lambda p, q, u: (size * torch.cos(5 * q), 0.5 * u))


def test_an_addition_that_helps_is_accepted():
    residual = fitted(wave(1.0))
    assert terms(residual)[0] == pytest.approx({"cos(5*q)": 1}, abs=1e-3)
    assert additions(residual) == 10


def test_an_addition_is_refused_for_a_large_coefficient_or_no_gain_on_the_selection_rows():
    assert additions(fitted(wave(50.0))) == 0
    assert additions(fitted(wave(50.0), additions={"max_coefficient": 100})) > 0
    assert additions(fitted(wave(1.0), holdout_dynamics=wave(0.0))) == 0


def test_the_remainder_starts_at_zero_and_sees_active_features_alone():
    rows = dataset(simulator, 50)
    fresh = SparseResidual(Known(simulator), 2, 1, ResidualConfig(), generator())
    assert torch.equal(fresh.predict(rows.obs, rows.action).next_obs, rows.next_obs)

    residual = fitted(shifted(lambda p, q, u: (p + 0.02 * u, 0 * p)))
    assert [set(row) for row in terms(residual)] == [{"p"}, set()]
    first, second = (
        residual.predict(rows.obs, action).next_obs - simulator(rows.obs, action)[0]
        for action in (rows.action, -rows.action)
    )
    torch.testing.assert_close(first, second, atol=1e-6, rtol=0)


def test_the_networks_learn_what_the_sparse_part_leaves():
    dynamics = shifted(lambda p, q, u: (u.abs(), u), reward_shift=lambda p, q, u: p.abs() - 2 * u)
    residual, test = (
        fitted(dynamics, epochs=60, learning_rate=1e-2, weight_decay=0),
        dataset(dynamics, 300, 2),
    )
    predicted = residual.predict(test.obs, test.action)
    sparse_only = simulator(test.obs, test.action)[0] + residual.sparse(residual.sparse.features(test.inputs))
    assert (predicted.next_obs - test.next_obs).norm() < 0.5 * (sparse_only - test.next_obs).norm()
    assert (predicted.reward - test.reward).abs().mean() < 0.03


def test_a_refit_is_weighted_ridge_on_the_locked_support():
    residual = fitted(shifted(polynomial), weighted_refits=None)
    sparse, support = residual.sparse, residual.sparse.support.clone()
    changed = shifted(lambda p, q, u: (q * u + 3 * p * q + torch.sin(5 * p), 0.01 * u - p**2))
    rows = replace(dataset(changed, 5000, seed=3), weight=torch.rand(5000, generator=generator()) ** 4)
    residual.refit(split(rows, dataset(changed, 50, seed=4)))

    assert torch.equal(sparse.support, support) and not sparse.coefficients[~support].any()
    theta = (sparse.library(rows.inputs) / sparse.scale).double()
    gap = rows.next_obs - simulator(rows.obs, rows.action)[0]
    for k in range(2):
        ridge = Ridge(alpha=0.05, fit_intercept=False).fit(
            theta[:, support[k]], gap[:, k], rows.weight.numpy()
        )
        np.testing.assert_allclose(sparse.coefficients[k, support[k]], ridge.coef_, atol=1e-5)


def test_a_simulator_that_is_right_needs_no_terms():
    residual = fitted(simulator)
    residual.refit(split(dataset(simulator, 100), dataset(simulator, 10)))
    assert residual.equations(*NAMES, make_units(False, 2, -np.ones(1), np.ones(1))) == [
        "delta_p = 0",
        "delta_q = 0",
    ]


def test_a_library_too_large_is_refused():
    with pytest.raises(InputError, match=r"3,000 observations and 17 actions .* 'dense'"):
        SparseCorrection(3_000, 17, ResidualConfig())


@given(st.integers(2, 30), st.integers(1, 30), st.integers(2, 9), st.integers(0, 99))
def test_proximity_weights_follow_the_formula(rows, recent, neighbours, seed):
    obs = np.random.default_rng(seed).normal(size=(rows, 3)) * [1, 10, 100]
    z = obs / obs.std(0)
    squared = ((z[:, None] - z[None, -recent:]) ** 2).mean(-1)
    d = np.sqrt(np.sort(squared, axis=1)[:, :neighbours].mean(1))
    k = np.exp(-d / np.median(d))
    weights = proximity_weights(torch.tensor(obs), ProximityConfig(recent=recent, neighbours=neighbours))
    np.testing.assert_allclose(weights, 0.1 + 0.9 * k / k.max(), rtol=1e-4)


def test_identical_states_all_weigh_one():
    assert proximity_weights(torch.ones(5, 2), ProximityConfig()).tolist() == [1] * 5


def test_the_dense_back_end_learns_the_gap_and_counts_its_parameters():
    dynamics = shifted(polynomial)
    residual = DenseResidual(
        Known(simulator), 2, 1, ResidualConfig(epochs=40, learning_rate=1e-2), generator()
    )
    residual.fit(split(dataset(dynamics, 2000), dataset(dynamics, 300, seed=1)))
    rows = dataset(dynamics, 300, seed=2)
    assert (residual.predict(rows.obs, rows.action).next_obs - rows.next_obs).square().mean() < 1e-3
    assert residual.describe([]) == {"state_parameters": 4 * 64 + 65 * 64 + 65 * 2}


@pytest.mark.parametrize(
    ("obs_size", "size", "left_out"),
    [
        (17, 35 * 36 // 2 + 8 * 17, []),
        (348, 1 + 2 * 365 + 8 * 348, ["cross products"]),
        (2_000, 1 + 2 * 2_017, ["cross products", "additions"]),
    ],
)
def test_a_wide_library_sheds_terms(obs_size, size, left_out):
    library = SparseCorrection(obs_size, 17, ResidualConfig()).library
    assert (library.size, library.left_out) == (size, left_out)


def test_a_library_without_cross_products_still_finds_the_rest():
    residual = fitted(shifted(lambda p, q, u: (0.3 - 0.8 * q, 2 * p**2 + 0.5 * u)), max_features=23)
    assert residual.sparse.library.left_out == ["cross products"]
    expected = [{"1": 0.3, "q": -0.8}, {"u": 0.5, "p**2": 2}]
    assert terms(residual) == [pytest.approx(coefficients, abs=1e-3) for coefficients in expected]
