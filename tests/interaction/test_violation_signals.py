"""Reading violations from logs and from `info`, and a budget in an env whose episodes never end."""

import math

import gymnasium as gym
import numpy as np
import pytest
from runs import train
from toys import Slider, logged, stored, tiny_plus, tiny_sac

from mcwm_agents import Rules
from mcwm_agents.agents.mcwm_plus.violation_budget import AdaptiveCost, AdaptiveCostConfig
from mcwm_agents.errors import InputError

ROWS = {name: array for name, array in logged(Slider(), 100).items() if name != "costs"}
FIRST_30, EFFORT = np.arange(100) < 30, np.linspace(0.1, 2, 100)


@pytest.mark.parametrize(
    ("arrays", "key", "flagged"),
    [
        ({"unsafe": FIRST_30, "costs": EFFORT}, "unsafe", 30),
        ({"infos/unsafe": np.stack([FIRST_30, FIRST_30[::-1]], axis=1)}, "unsafe", 60),
        ({"violations": FIRST_30}, "unsafe", 30),
        ({"costs": EFFORT}, "cost", 100),
        ({"costs": EFFORT * FIRST_30}, None, 30),
        ({"violations": np.zeros(100)}, None, 0),
        # With no signal, the rule decides.
        ({}, None, (ROWS["next_observations"][:, 0] > 1).sum()),
        ({"costs": EFFORT}, False, (ROWS["next_observations"][:, 0] > 1).sum()),
    ],
)
def test_logged_rows_are_flagged_by_the_same_key_as_live_ones(arrays, key, flagged):
    model = tiny_sac(
        target_data=ROWS | arrays, violation_key=key, rules=Rules(violation=lambda s: s[:, 0] > 1)
    )
    assert model.replay_buffer.violations.sum() == flagged


@pytest.mark.parametrize(
    ("arrays", "key", "message"),
    [
        ({"costs": EFFORT}, None, "costs is positive in every row, which is ambiguous"),
        ({"costs": FIRST_30}, "unsafe", "no array 'unsafe'.* if 'costs' marks"),
        ({"Unsafe": FIRST_30}, "unsafe", "if 'Unsafe' marks"),
    ],
)
def test_logged_flags_are_not_guessed_at(arrays, key, message):
    with pytest.raises(InputError, match=message):
        tiny_sac(target_data=ROWS | arrays, violation_key=key)


class Effort(Slider):
    def __init__(self, flat=False):
        super().__init__()
        self.flat = flat

    def step(self, action):
        *step, info = super().step(action)
        return *step, {"cost": 1.0 if self.flat else 0.1 * float(action[0]) ** 2, "hit": info["cost"]}


gym.register("Toy/Effort-v0", Effort, disable_env_checker=True)


@pytest.mark.parametrize(("key", "flagged"), [("cost", range(80)), (False, []), ("hit", range(70, 80))])
def test_a_control_cost_stops_training_before_any_update_and_no_step_is_lost(key, flagged):
    model = tiny_sac(Effort, budget=80, validation=None)
    with pytest.raises(InputError, match="positive at each of the first 70 steps, which is ambiguous"):
        model.learn(80)
    assert model.diagnostics()["updates"] == 0
    model.violation_key = key
    rows = stored(model.learn(10), 99)
    expected = [step in flagged and (key != "hit" or x > 0.5) for step, x in enumerate(rows.next_obs[:, 0])]
    assert len(rows) == 80 and rows.violation.bool().tolist() == expected


def test_it_is_found_early_by_every_kind_of_agent(scratch_folder, capsys):
    target = Effort()
    with pytest.raises(InputError, match="first 200 steps"):
        tiny_sac(initial_steps=5_000, env=Effort).learn(6_000)
    with pytest.raises(InputError, match="ambiguous"):
        tiny_plus(target, sim_env=Effort, validation=None).learn(100)
    assert target.history == []
    assert train("sac", "r", env=("--env", "Toy/Effort-v0")) == 2
    assert "ambiguous" in capsys.readouterr().err


def test_a_cost_of_exactly_one_is_a_flag_and_is_questioned_once():
    with pytest.warns(UserWarning, match="ambiguous") as said:
        assert tiny_sac(lambda: Effort(flat=True)).learn(80).replay_buffer.violations.sum() == 80
    assert len(said) == 1


@pytest.mark.parametrize(("every", "excess"), [(1, 1), (10**6, -0.5)])
def test_without_an_end_a_thousand_steps_are_an_episode(every, excess):
    cost = AdaptiveCost(0.5, AdaptiveCostConfig())
    for step in range(1, 2_501):
        cost.add(step % every == 0, ended=False, longest=0)
    assert cost.value == pytest.approx(math.exp(3e-4 * 2_500 * excess))


def test_the_cost_adapts_in_an_env_whose_episodes_never_end():
    def cost(limit):
        rules = Rules(violation=lambda obs: obs[:, 0] > limit)
        model = tiny_plus(Slider(reports=False, horizon=np.inf), rules=rules, validation=None).learn(100)
        return model.diagnostics()["violation_cost"]

    assert (cost(-9), cost(9)) == pytest.approx((math.exp(0.03), math.exp(-0.015)))
