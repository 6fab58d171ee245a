"""A setting that is assigned or passed to `load` takes effect, or is refused."""

import pytest
from toys import (
    Recorder,
    Slider,
    same,
    saved,
    slider_simulator,
    stored,
    tiny_darc,
    tiny_mcwm,
    tiny_plus,
    tiny_sac,
)

from mcwm_agents import DARC, MCWM, EnsembleSAC, MCWMPlus, RoutedWorldModel, Rules
from mcwm_agents.errors import InputError

SETTINGS = {
    "gamma": 0.0,
    "tau": 0.5,
    "learning_rate": 0.01,
    "batch_size": 8,
    "buffer_size": 30,
    "learning_starts": 3,
    "train_freq": (4, "step"),
    "gradient_steps": 3,
    "ent_coef": 0.02,
    "target_entropy": 2.0,
}


@pytest.fixture(scope="module")
def unchanged():
    return tiny_sac().learn(80).policy.state_dict()


@pytest.mark.parametrize("name", SETTINGS)
def test_an_sb3_attribute_trains_as_the_constructors_argument_does(name, unchanged):
    change = {name: SETTINGS[name]}
    assigned, file = tiny_sac(), saved(tiny_sac())
    setattr(assigned, name, SETTINGS[name])
    loaded = [EnsembleSAC.load(file, Slider, **change), EnsembleSAC.load(file, Slider, custom_objects=change)]
    expected = tiny_sac(**change).learn(80).policy.state_dict()
    assert not same(expected, unchanged)
    for model in (EnsembleSAC.load(saved(assigned), Slider), assigned, *loaded):
        assert same(model.learn(80).policy.state_dict(), expected)


def used(model, key):
    log = Recorder(model)
    model.learn(20)
    return list(log.series(key).values())[-1]


def test_the_entropy_coefficient_changes_only_when_it_is_asked_to(tmp_path):
    model = tiny_sac(learning_rate=0.05).learn(100)
    learned = model._learner.alpha.item()
    assert EnsembleSAC.load(saved(model), ent_coef="auto_0.2")._learner.alpha == learned != pytest.approx(0.2)
    assert EnsembleSAC.load(saved(model), ent_coef="auto_0.5")._learner.alpha == pytest.approx(0.5)
    assert used(EnsembleSAC.load(saved(model), Slider, ent_coef=0.02), "train/ent_coef") == pytest.approx(
        0.02
    )
    tiny_plus().pretrain().save(tmp_path / "file")
    adapted = tiny_plus(pretrained=tmp_path / "file", ent_coef=0.02).learn(70)
    assert used(adapted, "train/ent_coef") == pytest.approx(0.02)


def test_load_changes_part_of_a_section_and_the_rates_of_stored_optimisers():
    model = MCWM.load(saved(tiny_mcwm().learn(80)), Slider, confidence={"learning_rate": 0.5}).learn(20)
    assert (model.confidence["steps"], model._confidence.optimiser.param_groups[0]["lr"]) == (5, 0.5)
    changes = {"sim_env": slider_simulator, "classifier": {"learning_rate": 0.5}}
    model = DARC.load(saved(tiny_darc().learn(80)), Slider, **changes).learn(1)
    assert model._classifier.optimiser.param_groups[0]["lr"] == 0.5


def test_a_route_forced_at_load_is_deployed_at_the_next_refit():
    model = tiny_plus(rerouting=None, route="direct").learn(80)
    loaded = MCWMPlus.load(saved(model), Slider, route="tuned").learn(20)
    assert loaded.diagnostics()["route"]["selected"] == "tuned"


def test_steps_stay_counted_when_validation_or_the_domain_changes():
    file = saved(tiny_sac(slider_simulator, eval_env=Slider, env_is_simulator=True).learn(80))
    model = EnsembleSAC.load(file, Slider, env_is_simulator=False, validation=None, same_target=False).learn(
        30
    )
    assert model.access == {"target_train": 30, "target_validation": 20, "simulator": 80}


def test_companions_can_be_assigned():
    simulator, validation = slider_simulator(), Slider()
    model = tiny_mcwm(Slider(reports=False), validation=None)
    model.sim_env, model.eval_env, model.validation = simulator, validation, {"episodes": 1, "checkpoints": 1}
    model.rules = Rules(violation=lambda obs: obs[:, 0] > 0)
    rows = stored(model.learn(80), 80)
    assert (len(simulator.history), len(validation.history)) == (100, 10)
    assert rows.violation.bool().tolist() == (rows.next_obs[:, 0] > 0).tolist()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("gamma", 2, "gamma: input should be less"),
        ("initial_steps", 10, "cannot be assigned"),
        ("confidence", None, "cannot be assigned"),
        ("sim_data", {}, "cannot be assigned"),
        ("use_sde", True, "not supported"),
        ("sim_env", "Pendulum-v1", "sim_env observes"),
    ],
)
def test_an_assignment_that_cannot_take_effect_is_refused_and_changes_nothing(name, value, message):
    model = tiny_mcwm()
    with pytest.raises(InputError, match=message):
        setattr(model, name, value)
    with pytest.raises(InputError, match="cannot be edited in place"):
        model.learner["policy_delay"] = 1
    assert model.config == tiny_mcwm().config and model.learn(70).access["simulator"] == 100


@pytest.mark.parametrize(
    ("make", "changes"),
    [
        (tiny_sac, {"scaling": False}),
        (tiny_sac, {"initial_steps": 10}),
        (tiny_sac, {"policy_kwargs": {"activation_fn": "tanh"}}),
        (tiny_darc, {"sim_steps": 500}),
        (tiny_mcwm, {"sim_steps": 500}),
        (tiny_mcwm, {"ensemble": {"hidden": [8]}}),
        (tiny_mcwm, {"residual": {"threshold": 0.5}}),
        (tiny_mcwm, {"split": {"selection": 0.3}}),
        (tiny_plus, {"sim_gradient_steps": 5}),
        (tiny_plus, {"guard": {"max_error_ratio": 0}}),
    ],
)
def test_load_refuses_what_comes_too_late(make, changes):
    model = make().learn(70)
    with pytest.raises(InputError, match=f"{next(iter(changes))}.* cannot change"):
        type(model).load(saved(model), **changes)


def test_the_world_model_refuses_an_agents_settings():
    with pytest.raises(InputError, match=r"does not use refit\.every"):
        RoutedWorldModel(refit={"every": 5})


@pytest.mark.parametrize("make", [tiny_mcwm, tiny_plus])
def test_load_refuses_a_misspelt_route_at_once(make):
    with pytest.raises(InputError, match="did you mean 'direct'"):
        make.cls.load(saved(make()), route="dircet")
