"""Agents with captured graphs. `make test-gpu` runs these on a GPU, and `make test` on a stand-in."""

from functools import partial

import numpy as np
import pytest
import torch
from recorded_graph import RecordedGraph
from stable_baselines3.common.callbacks import BaseCallback
from toys import (
    MAKERS,
    Slider,
    every_agent,
    generator,
    same,
    saved,
    simulator_for,
    tiny_mcwm,
    tiny_sac,
    whole_state,
)

from mcwm_agents import RoutedWorldModel
from mcwm_agents.errors import InputError
from mcwm_agents.nn import graphs

pytestmark = pytest.mark.slow

ending = partial(Slider, ends_beyond=1.2)
OBS = np.array([[-0.5, 1.0], [0.7, 1.0]])


def falling(progress_remaining):
    return 1e-3 * (0.1 + progress_remaining)


class Meddling(BaseCallback):
    def _on_step(self):
        if self.num_timesteps == 100:
            self.model.gamma, self.model.batch_size, self.model.ent_coef = 0.5, 12, 0.05
        return True


@pytest.mark.parametrize(
    ("make", "scaling"), [*((make, True) for make in MAKERS.values()), (tiny_mcwm, False)]
)
def test_graphs_give_the_eager_result(make, scaling, graph_device):
    """The schedule, the reward scale, the costs and the callback's changes would each show if frozen."""
    settings = {"device": graph_device, "scaling": scaling, "learning_rate": falling, "buffer_size": 110}
    replays = RecordedGraph.replays
    eager, captured = (
        make(ending, cuda_graphs=wanted, **settings).learn(130, Meddling()) for wanted in (False, True)
    )
    if graph_device == "cpu":
        assert RecordedGraph.replays - replays > 40
        assert same(whole_state(eager), whole_state(captured))
    # On a GPU, a product may round differently once its operands have been copied.
    torch.testing.assert_close(captured.policy.state_dict(), eager.policy.state_dict(), atol=2e-3, rtol=0)


@pytest.mark.gpu
@every_agent
def test_a_seed_repeats(make):
    """On the CPU this follows from the test above."""
    first, second = (make(device="cuda", cuda_graphs=True).learn(100) for _ in range(2))
    assert same(whole_state(first), whole_state(second))


def test_the_automatic_route_equals_its_forced_run(graph_device):
    automatic = tiny_mcwm(device=graph_device, cuda_graphs=True).learn(110)
    route = automatic.diagnostics()["route"]["selected"]
    forced = tiny_mcwm(device=graph_device, cuda_graphs=True, route=route).learn(110)
    assert same(whole_state(automatic), whole_state(forced))


@every_agent
def test_a_model_moves_between_devices_and_goes_on_learning(make, graph_device):
    model = make(device=graph_device, cuda_graphs=True, budget=150).learn(90)
    for device in ("cpu", graph_device):
        inputs = simulator_for(make) | {"device": device, "cuda_graphs": device != "cpu"}
        moved = make.cls.load(saved(model), Slider, **inputs)
        before = moved.predict(OBS, deterministic=True)[0]
        np.testing.assert_allclose(before, model.predict(OBS, deterministic=True)[0], atol=1e-5)
        model = moved.learn(20, reset_num_timesteps=False)
        assert not np.array_equal(model.predict(OBS, deterministic=True)[0], before)


def test_the_replay_on_the_device_follows_every_change(graph_device):
    replay = tiny_sac(device=graph_device, buffer_size=80).learn(75).replay_buffer
    changes = [
        lambda: None,
        lambda: replay.add_row([1.0, 1.0], [2.0], 7.0, [3.0, 1.0], True, False),
        replay.flag_last_row,
        lambda: replay.add_rows(replay.latest_unscaled(30)),
        lambda: replay.flag_by(lambda obs: obs[:, 0] < 0),
        lambda: replay.load_state_dict(tiny_sac(seed=1).learn(72).replay_buffer.state_dict()),
    ]
    for change in changes:
        change()
        with graphs.capturing(replay.device, True):
            drawn = draw_with_previous(replay)
        for found, expected in zip(drawn, draw_with_previous(replay), strict=True):
            assert same(vars(found), vars(expected))


def test_a_device_without_float64_is_refused_before_an_env_is_opened():
    opened = []
    for build in (
        partial(tiny_sac, lambda: opened.append(1) or Slider()),
        partial(tiny_sac.cls.load, saved(tiny_sac())),
        RoutedWorldModel,
    ):
        with pytest.raises(InputError, match="cannot use device 'mps': only 'cpu' and 'cuda'"):
            build(device="mps")
    assert not opened


def draw_with_previous(replay):
    index = replay.positions(500, generator())
    return replay.at(index), replay.at(replay.preceding(index))
