"""What was measured on one target does not judge another."""

from functools import partial

import gymnasium as gym
import pytest
from toys import (
    Slider,
    every_agent_with_target_steps,
    saved,
    simulator_for,
    slider_simulator,
    stored,
    tiny_mcwm,
    tiny_plus,
    tiny_sac,
)

from mcwm_agents import MCWM, EnsembleSAC, MCWMPlus
from mcwm_agents.interaction import traits
from mcwm_agents.interaction.episodes import evaluate

WORLD = {"bonus": 0.0}


class Paid(Slider):
    def __init__(self, bonus=0.0, drift=1.5):
        super().__init__(drift)
        self.bonus = bonus

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + self.bonus + WORLD["bonus"], *rest


RICH, POOR = partial(Paid, 100.0), partial(Paid, 0.0, drift=0.7)


@pytest.mark.parametrize("how", ["load", "set_env"])
@every_agent_with_target_steps
def test_a_new_target_has_its_own_rows_curve_and_route(make, how):
    model = make(RICH, restoration={}).learn(100)
    before = model.access
    with pytest.warns(UserWarning, match="differs in its Paid.bonus"):
        if how == "load":
            simulator = simulator_for(make) if model._interleaving else {}
            model = type(model).load(saved(model), POOR, **simulator)
        else:
            model.set_env(POOR)
    assert (model.diagnostics()["validation"], model.diagnostics()["route"]) == ([], None)

    facts = model.learn(120).diagnostics()
    assert [point["online_step"] for point in facts["validation"]] == [100, 160]
    assert all(point["return_mean"] <= 10 for point in facts["validation"])
    assert facts["restored_from"] in (None, 100)
    assert len(stored(model, 999)) == 120 and stored(model, 999).reward.max() <= 1
    assert model.replay_buffer.size() == model.access["target_train"] == 220
    assert model.access["target_validation"] == before["target_validation"] + 20
    assert (facts["route"] is not None) == (make in (tiny_mcwm, tiny_plus))
    if make is tiny_plus:
        assert [entry["target_rows"] for entry in facts["route"]["rounds"]] == [60, 120]


def test_the_cost_and_the_guards_verdict_start_afresh():
    model = tiny_plus(RICH, violation_budget=100).learn(100)
    assert model.diagnostics()["violation_cost"] != 1 and model.diagnostics()["simulator"]["guard"]
    facts = MCWMPlus.load(saved(model), RICH, same_target=False).diagnostics()
    assert (facts["violation_cost"], facts["simulator"]["guard"]) == (1, None)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("env", "told"), [(RICH, None), (RICH(), None), (POOR, True)])
def test_the_same_target_keeps_all_it_had(env, told):
    model = tiny_mcwm(RICH).learn(100)
    loaded = MCWM.load(saved(model), env, eval_env=RICH, same_target=told)
    assert loaded.diagnostics() == model.diagnostics()
    assert len(stored(loaded.learn(5), 999)) == 105


def test_another_validation_env_starts_another_curve():
    model = tiny_sac(slider_simulator, eval_env=RICH, env_is_simulator=True).learn(100)
    loaded = EnsembleSAC.load(saved(model), slider_simulator, eval_env=POOR)
    assert loaded.diagnostics()["validation"] == [] and len(stored(loaded.learn(5), 999)) == 105


@pytest.mark.parametrize(("bonus", "restored"), [(100, False), (0, True)])
def test_an_earlier_calls_actor_is_restored_only_if_it_still_earns_more(bonus, restored, monkeypatch):
    """Nothing that the env shows tells that it now pays less."""
    monkeypatch.setitem(WORLD, "bonus", bonus)
    model = tiny_sac(Paid, restoration={"max_extra_violations": 99}, validation={"checkpoints": 1})
    if restored:
        model.learn(80)
    else:
        model.learning_rate, model.actor.net.layers[-1][1].data[0, 0, 0] = 1e-9, -50
        model.learn(80)
    monkeypatch.setitem(WORLD, "bonus", 0)
    model.actor.net.layers[-1][1].data[0, 0, 0] = -50 if restored else 0
    facts = model.learn(30).diagnostics()
    assert (facts["restored_from"] == 20) == restored
    assert (
        evaluate(model.policy.act, Paid(), [10_000])["return_mean"] >= facts["validation"][-1]["return_mean"]
    )
    assert model.access["target_validation"] == 30


def test_what_tells_two_envs_apart():
    def scaled(factor):
        return gym.wrappers.TransformReward(Slider(), lambda reward: factor * reward)

    lighter = gym.make("Hopper-v5")
    lighter.unwrapped.model.body_mass[1] /= 2
    used = gym.make("MCWM/Hopper-v5", render_mode="rgb_array", shift={})
    used.reset(), used.step(used.action_space.sample())
    for one, other, trait in (
        (gym.make("MCWM/Hopper-v5"), used, None),
        (Slider(), gym.wrappers.RecordEpisodeStatistics(gym.make("Toy/Slider-v0")), None),
        (gym.make("MCWM/Hopper-v5"), gym.make("MCWM/Hopper-v5", shift={"action_delay": 1}), "shift"),
        (gym.make("Hopper-v5"), lighter, "MuJoCo model"),
        (gym.make("Pendulum-v1"), gym.make("Pendulum-v1", g=3), "PendulumEnv.g"),
        (Slider(), scaled(1), "list of wrappers"),
        (scaled(2), scaled(1), "TransformReward.func"),
    ):
        assert traits.difference(traits.of(one), traits.of(other)) == trait
