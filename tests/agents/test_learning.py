"""Each agent learns a shifted task whose optimum is known."""

import numpy as np
import pytest
from toys import HORIZON, Slider, slider_simulator, tiny_darc, tiny_mbpo, tiny_mcwm, tiny_sac

from mcwm_agents.interaction.episodes import evaluate

SLOW = pytest.mark.slow
LEARNER = {"initial_steps": 300, "batch_size": 64, "learning_rate": 3e-3, "gamma": 0.8, "tau": 0.05}
LEARNER |= {"policy_kwargs": {"net_arch": [32, 32]}, "log_every": 1000, "validation": None}
MODELS = {
    "sim_steps": 1000,
    "ensemble": {"hidden": [32, 32], "epochs": 40, "learning_rate": 1e-2},
    "residual": {"epochs": 40, "learning_rate": 1e-2},
    "refit": {"every": 200},
    "imagination": {"every": 50, "rows": 200},
    "confidence": {"steps": 50},
    "violation_cost": None,
}


@pytest.mark.filterwarnings("ignore:this CPU emulates bfloat16")
@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (tiny_sac, {}),
        (tiny_mcwm, MODELS | {"route": "residual"}),
        pytest.param(tiny_mcwm, MODELS | {"route": "direct"}, marks=SLOW),
        pytest.param(
            tiny_mcwm,
            MODELS | {"route": "residual", "residual": MODELS["residual"] | {"backend": "dense"}},
            marks=SLOW,
        ),
        pytest.param(
            tiny_mbpo, {name: MODELS[name] for name in ("ensemble", "refit", "imagination")}, marks=SLOW
        ),
        pytest.param(tiny_mcwm, MODELS | {"precision": "bfloat16"}, marks=SLOW),
    ],
)
def test_reaches_the_known_optimum_of_a_shifted_task(make, settings):
    def score(act):
        return evaluate(act, Slider(), range(20))["return_mean"]

    def best_for(drift):
        return lambda obs: np.float32([np.clip(drift - obs[0], -1, 3)])

    assert score(best_for(1.5)) == pytest.approx(HORIZON)
    assert score(best_for(slider_simulator().drift)) == pytest.approx(0, abs=1e-4)
    model = make(**LEARNER, **settings)
    assert score(model.policy.act) < 0.5 * HORIZON
    # MBPO trusts its small model everywhere, and takes longer to settle.
    assert score(model.learn(2100 if make is tiny_mbpo else 1300).policy.act) > 0.97 * HORIZON


@pytest.mark.slow
def test_simulator_sac_learns_the_simulator_and_is_validated_on_the_target():
    settings = LEARNER | {"initial_steps": 0, "learning_starts": 300, "validation": {"episodes": 5}}
    target = Slider()
    model = tiny_sac(slider_simulator, eval_env=target, env_is_simulator=True, **settings).learn(1300)
    assert evaluate(model.policy.act, slider_simulator(), range(20))["return_mean"] > 0.97 * HORIZON
    assert model.diagnostics()["validation"][-1]["return_mean"] < 0.3 * HORIZON
    assert model.access == {"target_train": 0, "target_validation": len(target.history), "simulator": 1300}


class Shortcut(Slider):
    """The reward is the next state. In the simulator that is the action; in the target, one above 1 fails."""

    def __init__(self, real):
        super().__init__()
        self.real = real

    def step(self, action):
        x = -3.0 if self.real and action[0] > 1 else float(action[0])
        return np.array([x, 1.0]), x, True, False, {}


@pytest.mark.parametrize(
    ("warm_up", "low", "high"), [(100, -0.5, 0.9), pytest.param(10**6, 2.5, 3.0, marks=SLOW)]
)
def test_darc_learns_to_avoid_what_the_simulator_gets_wrong(warm_up, low, high):
    classifier = {"warm_up": warm_up, "noise": 0.1, "learning_rate": 1e-2}
    model = tiny_darc(lambda: Shortcut(True), sim_env=Shortcut(False), classifier=classifier, **LEARNER)
    assert low < model.learn(1000).policy.act(np.array([0.0, 1.0]))[0] <= high
