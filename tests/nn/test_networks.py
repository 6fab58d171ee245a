from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.nn import functional
from toys import generator, plain_forward

from mcwm_agents.nn import precision
from mcwm_agents.nn.mlp import MLP, NONLINEARITIES
from mcwm_agents.nn.normalisers import RunningStandardiser, Standardiser
from mcwm_agents.nn.optimiser import Adam
from mcwm_agents.nn.precision import resolve_precision
from mcwm_agents.streams import Streams


@pytest.mark.parametrize("activation", NONLINEARITIES)
@pytest.mark.parametrize("sizes", [(5, 32, 32, 32, 1), (5, 32, 24, 4), (5, 8, 1, 8, 2), (5, 3)])
@pytest.mark.parametrize("rows", [(64,), (3, 64)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.08)])
def test_outputs_and_gradients_match_plain_autograd(activation, sizes, rows, dtype, tolerance):
    net = MLP(sizes, activation, generator(), members=3, dtype=dtype)
    if 1 in sizes[:-1]:
        # Rounding can switch a ReLU at its kink, and a lone unit would take the row's whole gradient with it.
        net.layers[1][1].data += 1
    x = torch.randn(*rows, 5, generator=generator(1), requires_grad=True)
    fast, plain = net(x), plain_forward(net, x)
    assert fast.dtype == torch.float32
    assert (fast - plain).norm() <= tolerance * plain.norm()
    assert (net(x, exact=True) - plain).norm() <= 1e-5 * plain.norm()
    gradients = (torch.autograd.grad((y - 1).square().mean(), [x, *net.parameters()]) for y in (fast, plain))
    for ours, expected in zip(*gradients, strict=True):
        assert ours.dtype == torch.float32
        assert (ours - expected).norm() <= tolerance * expected.norm()
    with torch.no_grad():
        assert torch.equal(net(x), fast)
    assert torch.equal(fast, net(x, exact=True)) == (dtype == torch.float32 or len(sizes) < 4)


@pytest.mark.parametrize("activation", ["relu", "silu", "tanh", "elu"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.08)])
def test_layer_norm_matches_plain_autograd(activation, dtype, tolerance):
    net = MLP((5, 32, 32, 1), activation, generator(), members=2, dtype=dtype, layer_norm=True)
    x = torch.randn(64, 5, generator=generator(1), requires_grad=True)
    found = (
        (y, *torch.autograd.grad((y - 1).square().mean(), [x, *net.parameters()]))
        for y in (net(x), plain_forward(net, x))
    )
    for ours, expected in zip(*found, strict=True):
        assert (ours - expected).norm() <= tolerance * expected.norm()


def test_running_statistics_are_those_of_all_the_rows():
    rows = torch.randn(50, 3, generator=generator()) * torch.tensor([1.0, 0.01, 0.0]) + 7.3
    running = RunningStandardiser(3)
    for part in rows.split(20):
        running.add(part)
    torch.testing.assert_close(running.mean, rows.mean(0))
    torch.testing.assert_close(running.scale, torch.cat([rows[:, :2].std(0, correction=0), torch.ones(1)]))
    assert running(rows + 1e3).max() == 10


def test_a_frozen_network_passes_gradients_through_and_takes_none():
    net = MLP((2, 8, 1), "relu", generator())
    x = torch.randn(4, 2, generator=generator(1), requires_grad=True)
    net(x, frozen=True).sum().backward()
    torch.testing.assert_close(x.grad, torch.autograd.grad(plain_forward(net, x).sum(), x)[0])
    assert [parameter.grad for parameter in net.parameters()] == [None] * 4


def test_a_gradient_penalty_has_the_right_gradient():
    net = MLP((2, 8, 8, 1), "tanh", generator(), members=2)
    x = torch.randn(4, 2, generator=generator(1), requires_grad=True)
    found = []
    for y in (net(x), plain_forward(net, x)):
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        found.append(torch.autograd.grad(slope.square().sum(), list(net.parameters())))
    torch.testing.assert_close(*found)


def test_emulated_bfloat16_matches_torchs_own_product(monkeypatch):
    left, right = torch.randn(2, 3, 40, 40, generator=generator()).bfloat16()
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    emulated = precision.product(left, right, right[:, :1])
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    own = precision.product(left, right, right[:, :1])
    assert emulated.dtype == own.dtype == torch.bfloat16
    assert (emulated - own).float().norm() < 2**-8 * own.float().norm()


def test_adam_takes_torchs_steps_and_leaves_unused_parameters_alone():
    ours = MLP((2, 4, 1), "tanh", generator())
    theirs, unused = deepcopy(ours), torch.nn.Parameter(torch.ones(1))
    fast = Adam([*ours.parameters(), unused], 0.01, weight_decay=0.1)
    plain = torch.optim.Adam(theirs.parameters(), lr=0.01, weight_decay=0.1)
    for x in torch.randn(10, 8, 2, generator=generator(1)):
        fast.minimise(functional.softplus(ours(x)).mean())
        plain.zero_grad()
        functional.softplus(plain_forward(theirs, x)).mean().backward()
        plain.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert unused.item() == 1


def test_bfloat16_does_not_round_large_outputs():
    net = MLP((2, 8, 8, 1), "relu", generator(), dtype=torch.bfloat16)
    net.layers[-1][1].data.fill_(300.7)
    x = torch.randn(16, 2, generator=generator(1))
    torch.testing.assert_close(net(x), net(x, exact=True), atol=0.01, rtol=0)


@pytest.mark.parametrize(("native", "automatic"), [(True, torch.bfloat16), (False, torch.float32)])
def test_precision_follows_the_cpu_unless_asked_for(monkeypatch, native, automatic):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    cpu = torch.device("cpu")
    assert resolve_precision("auto", cpu) == automatic
    assert resolve_precision("float32", cpu) == torch.float32
    assert resolve_precision("bfloat16", cpu) == torch.bfloat16


def test_a_constant_column_is_left_unscaled():
    standardiser = Standardiser(2)
    standardiser.fit(torch.tensor([[1.0, 1234.567], [5.0, 1234.567]]))
    np.testing.assert_allclose(standardiser(torch.tensor([[7.0, 1235.567]])), [[2, 1]], atol=1e-3)


def test_a_stream_depends_on_its_seed_and_name_alone():
    def draw(streams, name):
        return torch.rand(3, generator=streams[name]).tolist()

    busy = Streams(1)
    other = draw(busy, "other")
    assert draw(busy, "mine") == draw(Streams(1), "mine") != other
    assert draw(Streams(2), "mine") != draw(Streams(1), "mine")
