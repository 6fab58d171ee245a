import pytest
import torch
from toys import dataset

from mcwm_agents.nn import graphs


def test_a_captured_step_follows_its_inputs_and_freezes_other_numbers(graph_device):
    total, factor, calls = torch.zeros((), device=graph_device), [2.0], []

    def add(rows, negate):
        calls.append(1)
        total.add_(rows.reward.sum() * (-factor[0] if negate else factor[0]))
        return {"total": total + 0}

    def rows(count, reward):
        made = dataset(lambda obs, action: (obs, torch.full((count,), reward)), count)
        return type(made)(*(column.to(graph_device) for column in vars(made).values()))

    step = graphs.Step(add)
    with graphs.capturing(torch.device(graph_device), True):
        found = [step(rows(2, float(k)), False)["total"] for k in range(1, 7)]
        assert [value.item() for value in found] == [4, 12, 24, 40, 60, 84]
        assert len(calls) == graphs.WARM_UP_CALLS + 1
        factor[0] = 100.0
        assert step(rows(2, 1.0), False)["total"].item() == 88
        # Another shape, and another plain argument, each have a graph of their own.
        assert step(rows(1, 1.0), False)["total"].item() == 188
        assert step(rows(2, 1.0), True)["total"].item() == -12
        step.forget()
        assert step(rows(2, 1.0), False)["total"].item() == 188
    assert not graphs.active()


@pytest.mark.parametrize("graph_device", ["cpu"], indirect=True)
@pytest.mark.parametrize("read", [lambda x: x.sum().item(), lambda x: x[x > 0], torch.randn_like])
def test_the_stand_in_refuses_what_a_graph_cannot_hold(graph_device, read):
    step = graphs.Step(lambda x: {"x": x + read(x)})
    with graphs.capturing(torch.device("cpu"), True), pytest.raises(RuntimeError, match="cannot be captured"):
        for _ in range(graphs.WARM_UP_CALLS + 1):
            step(torch.ones(2))
