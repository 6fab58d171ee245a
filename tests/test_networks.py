import numpy as np
import pytest
import torch
from toys import generator

from mcwm_agents.networks import Standardiser
from mcwm_agents.perceptron import MLP
from mcwm_agents.precision import resolve_precision
from mcwm_agents.streams import Streams


def plain_member(net, member, x):
    """One member in float64, as an ordinary perceptron."""
    for depth, (weight, bias) in enumerate(net.layers):
        x = x.double() @ weight[member].double() + bias[member].double()
        x = x.relu() if depth < len(net.layers) - 1 else x
    return x


@pytest.mark.parametrize("outputs", [1, 4])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.08)])
def test_stacked_outputs_and_gradients_match_plain_members(outputs, dtype, tolerance):
    net = MLP((5, 32, 32, 32, outputs), "relu", generator(), members=3, dtype=dtype)
    x = torch.randn(64, 5, generator=generator(1))
    fast, plain = net(x), torch.stack([plain_member(net, member, x) for member in range(3)])
    assert fast.dtype == torch.float32
    assert (fast - plain).norm() <= tolerance * plain.norm()
    assert (net(x, exact=True) - plain).norm() <= 1e-5 * plain.norm()
    gradients = (torch.autograd.grad((y - 1).square().mean(), list(net.parameters())) for y in (fast, plain))
    for ours, expected in zip(*gradients, strict=True):
        assert ours.dtype == torch.float32
        assert (ours - expected).norm() <= tolerance * expected.norm()
    assert torch.equal(fast, net(x, exact=True)) == (dtype == torch.float32)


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
