"""The C kernel, against plain autograd in float64."""

import os
import platform
import shutil
import subprocess
import sys
from copy import deepcopy

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from toys import generator, plain_forward

from mcwm_agents.nn import kernel
from mcwm_agents.nn.mlp import MLP
from mcwm_agents.zoo.run.hardware import limited_threads

built = pytest.mark.skipif(kernel.library is None, reason="the kernel is not built, or is switched off")
WIDTHS = st.sampled_from([1, 2, 7, 8, 9, 17, 63, 64, 65, 130, 256, 300])


def passes(net, x, forward=MLP.forward):
    y = forward(net, x)
    direction = torch.randn(y.shape, generator=generator(2)).to(y.dtype)
    return y.detach(), *torch.autograd.grad(y, [x, *net.parameters()], direction)


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64")
    or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512")
    or not shutil.which("gcc")
    or "MCWM_KERNEL" in os.environ,
    reason="the kernel is not expected here",
)
def test_installing_builds_the_kernel():
    """The build is optional, so a compile error would otherwise pass for a skip."""
    assert kernel.library is not None


@built
@settings(max_examples=120)
@given(
    sizes=st.lists(WIDTHS, min_size=2, max_size=5),
    rows=st.sampled_from([1, 2, 3, 5, 6, 11, 65, 256, 257, 600]),
    members=st.integers(1, 3),
    activation=st.sampled_from(kernel.ACTIVATIONS),
    shared=st.booleans(),
    shift=st.sampled_from([-0.5, 0.0, 1.0]),
)
@example(sizes=[23, 256, 256, 256, 1], rows=256, members=3, activation="relu", shared=True, shift=0.0)
@example(sizes=[23, 200, 200, 200, 36], rows=256, members=5, activation="silu", shared=False, shift=0.0)
def test_outputs_and_gradients_match_autograd(sizes, rows, members, activation, shared, shift):
    """`shift` moves the biases, so that ReLU layers range from mostly zeros to none."""
    net = MLP(sizes, activation, generator(), members)
    for _, bias in net.layers:
        bias.data += shift
    shape = (rows, sizes[0]) if shared else (members, rows, sizes[0])
    x = torch.randn(shape, generator=generator(1), requires_grad=True)
    assert kernel.passes_for(activation, x, net.tensors()) is not None
    ours = passes(net, x)
    expected = passes(deepcopy(net).double(), x.detach().double().requires_grad_(), plain_forward)
    for found, right in zip(ours, expected, strict=True):
        assert (found - right).norm() <= 2e-5 * right.norm() + 1e-5
    with torch.no_grad():
        assert torch.equal(net(x), ours[0])


@built
def test_neither_threads_nor_other_rows_change_a_number():
    net = MLP((9, 256, 256, 3), "relu", generator(), members=2)
    x = torch.randn(300, 9, generator=generator(1), requires_grad=True)
    alone = passes(net, x)
    with limited_threads(3):
        assert all(map(torch.equal, alone, passes(net, x)))
    assert torch.equal(net(x[7:8]), alone[0][:, 7:8])


@built
@pytest.mark.parametrize("activation", kernel.ACTIVATIONS)
def test_extreme_values_behave_as_in_torch(activation):
    net = MLP((1, 70, 70, 1), activation, generator())
    x = torch.tensor([[0.0], [1e-30], [500], [-500], [1e20], [-1e20], [torch.nan]])
    torch.testing.assert_close(net(x), plain_forward(net, x), equal_nan=True, rtol=1e-4, atol=1e-6)


def test_inputs_that_the_kernel_cannot_read_go_to_torch():
    net = MLP((4, 8, 2), "relu", generator(), members=2)
    x = torch.randn(4, 6, generator=generator(1)).T
    torch.testing.assert_close(net(x), plain_forward(net, x))
    assert net(x[:0]).shape == (2, 0, 2)
    with torch.no_grad():
        torch.testing.assert_close(torch.vmap(net)(x[None])[0], net(x))
    for wrong in (x[:, :3], x.double(), x.expand(3, 6, 4)):
        with pytest.raises(RuntimeError):
            net(wrong)
    net.layers[1][0].data = torch.ones(2, 9, 2)
    with pytest.raises(RuntimeError):
        net(x)


def test_the_kernel_can_be_switched_off():
    code = "from mcwm_agents.nn import kernel; print(kernel.library)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"MCWM_KERNEL": "0"})
        == b"None\n"
    )
