"""What every agent in the registry keeps to."""

import inspect
import pydoc

import pytest
import torch
from stable_baselines3 import SAC
from torch.utils._python_dispatch import TorchDispatchMode
from toys import (
    every_class,
    same,
    saved,
    simulator_for,
    tiny_mcwm,
    whole_state,
)

from mcwm_agents.agents import persistence


@every_class
def test_an_agent_is_at_most_three_of_our_classes_deep(make):
    assert sum(cls.__module__.startswith("mcwm_agents") for cls in make.cls.__mro__) <= 3


@every_class
def test_help_shows_every_argument_with_its_default(make):
    parameters, text = inspect.signature(make.cls).parameters, pydoc.render_doc(make.cls)
    assert parameters.keys() > {*make.cls.config_class.model_fields, "eval_env", "target_data", "seed"}
    assert [name for name in parameters if f":param {name}:" not in text] == []
    assert "sim_data" not in parameters or make is tiny_mcwm

    shown = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    bare, spelt = (make.cls("MlpPolicy", None, _init_setup_model=False, **given) for given in ({}, shown))
    assert bare.config == spelt.config


@every_class
def test_arguments_by_position_come_in_sb3s_order(make):
    ours, sb3s = (list(inspect.signature(cls).parameters)[:11] for cls in (make.cls, SAC))
    assert ours == sb3s
    model = make.cls("MlpPolicy", None, 0.1, 50, 7, _init_setup_model=False)
    assert (model.learning_rate, model.buffer_size, model.learning_starts) == (0.1, 50, 7)
    with pytest.raises(TypeError, match="learning_rate"):
        make.cls("MlpPolicy", None, 0.1, learning_rate=0.2)


@every_class
def test_a_setting_has_one_source(make):
    model = make()
    assert not vars(model).keys() & make.cls.config_class.model_fields.keys()
    model.gamma, model.lr_schedule = 0.5, lambda remaining: 0.25
    assert (model.gamma, model.config.gamma, model._learner.config.gamma) == (0.5, 0.5, 0.5)
    assert model.learn(72)._learner.critic_optimiser.param_groups[0]["lr"] in (0.25, pytest.approx(0.0125))


class HostReads(TorchDispatchMode):
    """Notes each operation that would make a GPU wait."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.operations.append(operation.__name__.partition(".")[0])
        return operation(*args, **kwargs or {})

    @property
    def found(self):
        return {"_local_scalar_dense", "nonzero", "masked_select", "equal"} & set(self.operations)


@every_class
def test_an_update_reads_no_tensor_and_returns_tensors(make, monkeypatch):
    model = make().learn(80)
    batch, update, returned = model._draw_real(16), model._learner.update, []
    monkeypatch.setattr(
        model._learner, "update", lambda *rows: returned.append(update(*rows)) or returned[-1]
    )
    monkeypatch.setattr(torch.Tensor, "tolist", None)
    with HostReads() as reads:
        for _ in range(2):
            model._update(batch)
    metrics = {name: value for found in returned for name, value in found.items()}
    assert "_fused_adam_" in reads.operations and not reads.found
    assert len(metrics) == 5 and all(isinstance(value, torch.Tensor) for value in metrics.values())
    with HostReads() as control:
        batch.reward.sum().item()
    assert control.found


@every_class
def test_a_saved_agent_goes_on_as_if_it_never_stopped(make):
    def start():
        return make(budget=120, validation=None)

    first = start().learn(85)
    resumed = make.cls.load(saved(first), first.get_env(), "cpu", force_reset=False, **simulator_for(make))
    assert same(whole_state(resumed), whole_state(first))
    # An interleaved simulator starts a new episode, which only a run's checkpoint would keep.
    if first._interleaving is None:
        assert same(
            whole_state(resumed.learn(35, reset_num_timesteps=False)), whole_state(start().learn(120))
        )


@every_class
@pytest.mark.filterwarnings("error:.*is not saved")
def test_nothing_that_training_changes_is_outside_the_named_components(make):
    file = persistence.read(make.cls, saved(make().learn(80)), torch.device("cpu"))
    assert (file.user_values, file.user_components, file.left_out) == ({}, {}, [])
