import pytest
from toys import HORIZON, Slider, every_agent_with_target_steps, same, tiny_mcwm, tiny_sac

from mcwm_agents.interaction import episodes, validation
from mcwm_agents.interaction.config import RestorationConfig
from mcwm_agents.interaction.validation import checkpoint_to_restore
from mcwm_agents.nn.optimiser import copy_weights


@pytest.mark.parametrize(
    ("curve", "expected"),
    [
        ([(104, 0), (100, 0)], None),
        ([(106, 0), (120, 0), (110, 0), (100, 0)], 1),
        ([(120, 2.4), (900, 2.6), (100, 2)], 0),
        # In episodes of 100 steps, a violation is worth a tenth of the last return.
        ([(81, 0), (100, 2)], 0),
        ([(79, 0), (100, 2)], None),
        ([(100, 1.6), (100, 2)], None),
        ([(5, 0), (300, 0.2), (400, 5), (430, 34)], 1),
        ([(5, 0), (91, 0.2), (100, 1.2)], 1),
        ([(-119, 0), (-100, 2)], 0),
        ([(0, 0), (0, 2)], 0),
        ([(-96, 0), (-100, 0)], None),
        ([(-94, 0), (-100, 0)], 0),
        ([(0, 0), (0, 0)], None),
        ([(200, None), (100, None)], 0),
    ],
)
def test_the_restoration_rule(curve, expected):
    curve = [
        {"return_mean": value, "violations_mean": violations, "length_mean": 100}
        for value, violations in curve
    ]
    assert checkpoint_to_restore(curve, RestorationConfig()) == expected


def test_evaluation_sums_each_episode():
    env = Slider()
    result = episodes.evaluate(lambda obs: env.action_space.high, env, [7, 8])
    steps = [env.history[:HORIZON], env.history[HORIZON:]]
    returns = [sum(reward for _, _, reward, _ in episode) for episode in steps]
    assert result["episodes"] == [
        {"seed": seed, "return": pytest.approx(total), "violations": HORIZON, "length": HORIZON}
        for seed, total in zip([7, 8], returns, strict=True)
    ]
    assert result["return_mean"] == pytest.approx(sum(returns) / 2)


def test_unreported_violations_are_none_and_not_zero():
    for reports, expected in ((False, None), (True, 0)):
        env = Slider(reports=reports)
        result = episodes.evaluate(lambda obs, env=env: env.action_space.low, env, [0])
        assert result["violations_mean"] == result["episodes"][0]["violations"] == expected


def test_validation_runs_apart_from_training_and_every_step_is_counted():
    target, validation, simulator = Slider(), Slider(), Slider(drift=0.5)
    settings = {"episodes": 5, "checkpoints": 8}
    model = tiny_mcwm(target, eval_env=validation, sim_env=simulator, validation=settings).learn(100)

    assert model.access == {"target_train": 100, "target_validation": 400, "simulator": 100}
    assert [len(env.history) for env in (target, validation, simulator)] == [100, 400, 100]
    assert model.replay_buffer.size() == 100
    assert validation.seeds == list(range(10_000, 10_005)) * 8
    curve = model.diagnostics()["validation"]
    assert [point["online_step"] for point in curve] == list(range(5, 45, 5))
    assert [point["target_access"] for point in curve] == [60 + 55 * k for k in range(1, 9)]


@every_agent_with_target_steps
def test_training_violations_are_counted_in_the_target_alone(make):
    target = Slider()
    model = make(target, eval_env=Slider()).learn(100)
    flags = [after > 0.5 for *_, after in target.history]
    facts = model.diagnostics()
    assert facts["train_violations"] == sum(flags) > 0
    assert [point["train_violations"] for point in facts["validation"]] == [sum(flags[:80]), sum(flags)]


def test_training_violations_are_none_where_any_step_was_not_measured():
    assert tiny_sac(lambda: Slider(reports=False)).learn(70).diagnostics()["train_violations"] is None
    model = tiny_sac(violation_key=False).learn(70)
    model.violation_key = "cost"
    assert model.learn(20).diagnostics()["train_violations"] is None


def test_an_agent_that_trains_in_the_simulator_has_no_training_violation():
    model = tiny_sac(env_is_simulator=True, eval_env=Slider()).learn(70)
    assert model.replay_buffer.violations.any() and model.diagnostics()["train_violations"] == 0


def test_training_violations_go_on_through_a_file_and_a_new_target(scratch_folder):
    first, second = Slider(), Slider(drift=1.0)
    tiny_sac(first, validation=None).learn(70).save("agent")
    model = tiny_sac.cls.load("agent", second, same_target=False).learn(30)
    assert model.diagnostics()["train_violations"] == sum(x > 0.5 for *_, x in first.history + second.history)


def test_validation_leaves_training_as_it_was():
    with_it, without = tiny_sac().learn(100), tiny_sac(validation=None).learn(100)
    assert (with_it.access["target_validation"], without.access["target_validation"]) == (2 * HORIZON, 0)
    assert same(with_it.policy.state_dict(), without.policy.state_dict())


@pytest.mark.parametrize(("make", "restored_from"), [(tiny_mcwm, 20), (tiny_sac, None)])
def test_only_mcwm_restores_its_best_actor_and_can_then_go_on(make, restored_from, monkeypatch):
    model, actors, returns = make(validation={"checkpoints": 4}), [], iter([1.0, 9.0, 5.0, 2.0])

    def scripted(*args):
        actors.append(copy_weights(model.actor))
        return {"return_mean": next(returns, 99.0), "violations_mean": 0.0, "length_mean": 1, "episodes": []}

    monkeypatch.setattr(validation, "evaluate", scripted)
    model.learn(100)
    assert model.diagnostics()["restored_from"] == restored_from
    assert not same(actors[1], actors[3])
    assert same(model.actor.state_dict(), actors[1 if restored_from else 3])

    before = [weight.clone() for weight in model.actor.parameters()]
    model.learn(2, reset_num_timesteps=False)
    assert not any(map(same, before, model.actor.parameters()))
    assert model.diagnostics()["restored_from"] is None


def test_restoration_without_a_validation_env_is_announced():
    with pytest.warns(UserWarning, match="no validation or restoration"):
        model = tiny_mcwm(Slider()).learn(70)
    assert model.access["target_validation"] == 0
