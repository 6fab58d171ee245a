"""One contract for every body and shift, then what each shift and constraint does."""

import copy
import json
import pickle
import warnings

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import mcwm_envs
from mcwm_envs.physics import without_total_mass_warning
from mcwm_envs.shifts import SHIFTS

CHEETAH, WALKER, HOPPER, ANT = mcwm_envs.BODIES
every_body = pytest.mark.parametrize("body", mcwm_envs.BODIES)
every_shift = pytest.mark.parametrize("name", SHIFTS)
# For each shift: the level that changes nothing, and two that do. A and B stand for two of a body's joints.
LEVELS = {
    "gravity": (1, 0.5, 2),
    "friction": (1, 0.1, 0.5),
    "mass": (1, 1.5, {"torso": 1.5}),
    "damping": (1, 0.5, {"A": 0.5}),
    "actuator_strength": (1, 0.5, {"A": 0.5}),
    "broken": ([], ["A"], "B"),
    "joint_range": (1, 0.2, {"A": 0.2}),
    "limb_size": (1, 0.8, {"A": 1.3}),
    "limb_length": (1, 0.8, {"A": 1.3}),
    "limb_thickness": (1, 0.8, {"A": 1.3}),
    "limb_vector": ({}, {"A": [0.1, 0, -0.3]}, {"B": [-0.1, 0, -0.2]}),
    "total_mass": (1, 0.5, 1.5),
    "action_delay": (0, 1, 2),
    "observation_noise": (0, 0.01, 0.1),
}
CONSTRAINTS = {"height": {"limit": 0.05, "penalty": 3}, "speed": {"limit": 0.4, "penalty": 2}, "wall": 0.12}


def level(body, name, index):
    joints = gym.make(body).unwrapped.action_names
    return json.loads(json.dumps(LEVELS[name][index]).replace("A", joints[0]).replace("B", joints[1]))


def everything(body):
    return {name: level(body, name, 2) for name in SHIFTS}


def actions(env, steps, hold=10):
    """Each is held for a while, which drives the joints to their limits."""
    draws = np.random.default_rng(0).uniform(-1, 1, (steps // hold, *env.action_space.shape))
    return draws.repeat(hold, axis=0).astype(np.float32)


def play(env, steps=100, seed=0):
    """Observations, rewards and endings, as one array."""
    rows = [[*env.reset(seed=seed)[0], 0, 0]]
    for action in actions(env, steps):
        obs, reward, terminated, _, _ = env.step(action)
        rows.append([*obs, reward, terminated])
    return np.array(rows)


def stock(body, **kwargs):
    with without_total_mass_warning():
        return gym.make(body.removeprefix("MCWM/"), **kwargs)


@every_body
def test_with_no_shift_it_is_the_stock_env(body):
    ours, theirs = gym.make(body), stock(body)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert len(set(ours.unwrapped.observation_names)) == ours.observation_space.shape[0]
    expected = play(theirs, 300)
    np.testing.assert_array_equal(play(ours, 300), expected)
    np.testing.assert_array_equal(
        play(gym.make(body, shift=everything(body), domain="simulator"), 300), expected
    )
    action = ours.action_space.high
    ours.reset(seed=1), theirs.reset(seed=1)
    none = {"violation": False, "cost": 0.0, "violation_cause": "", "violation_penalty": 0.0}
    assert ours.step(action)[4] == theirs.step(action)[4] | none


@every_body
@every_shift
def test_a_shift_changes_the_task_and_two_levels_differ(body, name):
    neutral, one, two = (play(gym.make(body, shift={name: level(body, name, i)})) for i in range(3))
    np.testing.assert_array_equal(neutral, play(stock(body)))
    assert np.isfinite([one, two]).all()
    for first, second in ((neutral, one), (neutral, two), (one, two)):
        assert np.abs(first - second).max() > 0.01


@every_body
@every_shift
def test_a_seed_repeats_and_a_copy_keeps_the_shift(body, name):
    shift = {name: level(body, name, 2)}
    env = gym.make(body, shift=shift, constraints=CONSTRAINTS, observe_position=True)
    shift.clear()
    expected = play(env, 40)
    assert not np.array_equal(play(env, 40, seed=1), expected)
    for same in (env, copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        np.testing.assert_array_equal(play(same, 40), expected)


@every_body
@pytest.mark.parametrize("name", [*SHIFTS, "all"])
def test_the_rules_agree_with_step(body, name):
    shift = everything(body) if name == "all" else {name: level(body, name, 2)}
    env, rows = gym.make(body, shift=shift, constraints=CONSTRAINTS, observe_position=True), []
    env.reset(seed=0)
    for action in actions(env, 200):
        obs, _, terminated, _, info = env.step(action)
        rows.append(
            (info.get("true_observation", obs), terminated, info["violation"], info["violation_penalty"])
        )
        if terminated:
            env.reset()
    obs, terminated, violation, penalty = map(np.array, zip(*rows, strict=True))
    rules = env.unwrapped.rules
    assert violation.any()
    np.testing.assert_array_equal(rules.terminated(obs), terminated)
    np.testing.assert_array_equal(rules.violation(obs), violation)
    np.testing.assert_allclose(rules.penalty(obs), penalty)
    assert rules.violation(obs[0]) == violation[0]


@every_body
def test_all_shifts_together_pass_the_checker_and_resume_mid_episode(body):
    env, other = (gym.make(body, shift=everything(body), constraints=CONSTRAINTS).unwrapped for _ in range(2))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*observation space (min|max)imum value is")
        check_env(env, skip_render_check=True)
    play(env, 20)
    other.reset(seed=9)
    other._restore(json.loads(json.dumps(env._snapshot())))
    for action in actions(env, 30, hold=1):
        np.testing.assert_equal(other.step(action), env.step(action))
    np.testing.assert_equal(other.reset(), env.reset())


@every_body
@pytest.mark.parametrize("name", ["gravity", "friction", "joint_range"])
def test_odrls_levels_are_all_different_tasks(body, name):
    levels = (0.8, 0.5, 0.2) if name == "joint_range" else (0.1, 0.5, 2, 5)
    runs = [play(gym.make(body, shift={name: level})) for level in (1, *levels)]
    assert len({run.tobytes() for run in runs}) == len(runs)


def model_of(body, **shift):
    return gym.make(body, shift=shift).unwrapped.model


def test_each_level_is_the_factor_it_says():
    shifted = model_of(
        HOPPER,
        gravity=0.5,
        damping={"leg": 3},
        actuator_strength={"foot_joint": 0.25},
        joint_range={"thigh": 0.8, "foot": 0.2},
    )
    assert shifted.opt.gravity.tolist() == [0, 0, -4.905]
    assert shifted.dof_damping.tolist() == [0, 0, 0, 1, 3, 1]
    assert shifted.actuator_gear[:, 0].tolist() == [200, 200, 50]
    np.testing.assert_allclose(np.degrees(shifted.jnt_range[3:]), [[-120, 0], [-150, 0], [-9, 9]])
    ant = model_of(ANT, joint_range=0.5)
    np.testing.assert_allclose(
        np.degrees([ant.joint(f"ankle_{n}").range for n in (1, 2)]), [[30, 50], [-50, -30]]
    )


def test_a_mass_shift_equals_a_model_compiled_at_that_density():
    spec = mujoco.MjSpec.from_file(stock(HOPPER).unwrapped.fullpath)
    spec.geom("leg_geom").density *= 3
    ours, expected = model_of(HOPPER, mass={"leg": 3}), spec.compile()
    for name in (
        "body_mass",
        "body_inertia",
        "body_subtreemass",
        "body_invweight0",
        "dof_invweight0",
        "qpos0",
    ):
        np.testing.assert_allclose(getattr(ours, name), getattr(expected, name), atol=1e-12, err_msg=name)


def skeleton(model):
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    return {model.joint(j).name.removesuffix("_joint"): data.xanchor[j].copy() for j in range(model.njnt)}


@pytest.mark.parametrize(
    ("body", "limb", "child"),
    [
        (CHEETAH, "bshin", "bfoot"),
        (WALKER, "leg", "foot"),
        (HOPPER, "thigh", "leg"),
        (ANT, "hip_2", "ankle_2"),
    ],
)
def test_a_resized_limb_carries_its_child_and_leaves_the_others_alone(body, limb, child):
    before, after = model_of(body), model_of(body, limb_size={limb: 1.5})
    old, new = skeleton(before), skeleton(after)
    np.testing.assert_allclose(new[child] - new[limb], 1.5 * (old[child] - old[limb]), atol=1e-9)
    ratios = after.body_mass[1:] / before.body_mass[1:]
    np.testing.assert_allclose(sorted(ratios), [1] * (len(ratios) - 1) + [1.5**3])


@every_body
@pytest.mark.parametrize("size", [0.5, 1.5])
def test_a_resized_body_starts_healthy_and_on_the_floor_as_before(body, size):
    def gap(env):
        env.reset(seed=0)
        model, data = env.unwrapped.model, env.unwrapped.data
        return min(mujoco.mj_geomDistance(model, data, 0, geom, 9, None) for geom in range(1, model.ngeom))

    env = gym.make(body, shift={"limb_size": size}, reset_noise_scale=0)
    assert gap(env) > 0 if body == ANT else gap(env) == pytest.approx(gap(stock(body, reset_noise_scale=0)))
    assert not env.step(0 * env.action_space.high)[2]


@every_body
def test_a_broken_joint_is_exactly_that_action_held_at_zero(body):
    theirs = stock(body)
    for index, joint in enumerate(gym.make(body).unwrapped.action_names):
        model = theirs.unwrapped.model
        assert model.joint(model.actuator_trnid[index, 0]).name.removesuffix("_joint") == joint
        mask = np.arange(model.nu) != index
        masked = gym.wrappers.TransformAction(theirs, lambda action, mask=mask: action * mask, None)
        np.testing.assert_array_equal(play(gym.make(body, shift={"broken": [joint]}), 20), play(masked, 20))


def test_a_delayed_action_acts_that_many_steps_later_and_a_reset_forgets_it():
    ours, theirs = gym.make(CHEETAH, shift={"action_delay": 2}), stock(CHEETAH)
    sent, reused = actions(ours, 10, hold=1), np.zeros(6, np.float32)
    for _ in range(2):
        ours.reset(seed=0), theirs.reset(seed=0)
        for action, applied in zip(sent, [0 * reused, 0 * reused, *sent], strict=False):
            reused[:] = action
            np.testing.assert_equal(ours.step(reused)[:3], theirs.step(applied)[:3])


def test_noise_has_its_size_and_touches_only_the_observation():
    noisy, clean = play(gym.make(WALKER, shift={"observation_noise": 0.3}), 300), play(stock(WALKER), 300)
    np.testing.assert_array_equal(noisy[:, -2:], clean[:, -2:])
    noise = noisy[:, :-2] - clean[:, :-2]
    assert noise.std() == pytest.approx(0.3, rel=0.03) and abs(noise.mean()) < 0.02 and noise.all()


@pytest.mark.parametrize(
    ("body", "limit"), [(CHEETAH, 3.2096), (WALKER, 2.3415), (HOPPER, 0.7402), (ANT, 2.6222)]
)
def test_safety_gymnasiums_speed_limits(body, limit):
    task = gym.make(body, constraints={"speed": "safety_gymnasium"}).unwrapped
    obs, x = np.zeros((3, len(task.observation_names))), task.observation_names.index("x_vel")
    speeds = np.array([limit - 1e-5, limit + 1e-5, -limit - 1e-5])
    obs[:, x] = 0.6 * speeds if body == ANT else speeds
    obs[:, x + 1] = 0.8 * speeds
    assert task.rules.violation(obs).tolist() == [False, True, True]
    assert not task.rules.penalty(obs).any()


def test_constraints_add_their_penalties_and_count_once():
    ours, theirs = gym.make(CHEETAH, constraints=CONSTRAINTS | {"wall": 0.6}), stock(CHEETAH)
    causes, done = set(), True
    for step, action in enumerate(actions(ours, 600)):
        if done:
            ours.reset(seed=step), theirs.reset(seed=step)
        _, reward, done, _, info = ours.step(action)
        obs, stock_reward, _, _, stock_info = theirs.step(action)
        over = {"wall": stock_info["x_position"] - 0.6, "height": obs[0] - 0.05, "speed": abs(obs[8]) - 0.4}
        cause = next((name for name, excess in over.items() if excess > 0), "")
        penalty = 3 * max(over["height"], 0) ** 2 + 2 * max(over["speed"], 0) ** 2
        assert (info["violation_cause"], info["cost"], done) == (cause, float(cause != ""), cause == "wall")
        assert reward == pytest.approx((0 if done else stock_reward) - penalty)
        causes.add(cause)
    assert causes == {"", "height", "speed", "wall"}


def test_ant_broken_can_observe_its_position_and_then_its_rules_know_the_wall():
    seeing, blind = (gym.make("MCWM/AntBroken-v5", observe_position=flag) for flag in (True, False))
    np.testing.assert_array_equal(np.delete(play(seeing), [27, 28], axis=1), play(blind))
    assert seeing.unwrapped.observation_names[27:] == ("x", "y")
    seeing.reset(seed=0)
    seeing.unwrapped.data.qpos[:2] = -3.5, 2
    obs, _, terminated, _, _ = seeing.step(np.zeros(8, np.float32))
    np.testing.assert_allclose(obs[27:], [-3.5, 2], atol=0.05)
    assert terminated and seeing.unwrapped.rules.terminated(obs) and seeing.unwrapped.rules.violation(obs)
    assert not blind.unwrapped.rules.terminated(obs[:27])


def test_a_shift_on_one_of_the_papers_tasks_moves_its_target_alone():
    task = "MCWM/HalfCheetahGravity-v5"
    simulator = play(gym.make(task, domain="simulator"))
    np.testing.assert_array_equal(play(gym.make(task, shift={"gravity": 2})), simulator)
    np.testing.assert_array_equal(play(gym.make(task, shift={"mass": 2}, domain="simulator")), simulator)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"shift": {"gravty": 2}}, "did you mean 'gravity'.*observation_noise"),
        ({"shift": {"gravty": 2}, "domain": "simulator"}, "did you mean 'gravity'"),
        ({"shift": "gravity"}, "shift must be a mapping"),
        ({"shift": {"broken": ["knee"]}}, "unknown joint 'knee': choose from thigh, leg, foot"),
        ({"shift": {"broken": None}}, "unknown joint None"),
        ({"shift": {"joint_range": {"torso": 0.5}}}, "unknown joint 'torso'"),
        ({"shift": {"mass": {"arm": 2}}}, "unknown limb 'arm': choose from torso, thigh"),
        ({"shift": {"mass": {"leg": 2, "leg_joint": 3}}}, "twice"),
        ({"shift": {"mass": 0}}, "above 0"),
        ({"shift": {"joint_range": {"leg": 0}}}, "joint_range.leg .* above 0"),
        ({"shift": {"limb_size": 1e-9}}, "too extreme"),
        ({"shift": {"friction": -1}}, "0 or more"),
        ({"shift": {"gravity": float("nan")}}, "finite"),
        ({"shift": {"gravity": True}}, "finite number"),
        ({"shift": {"gravity": {"leg": 2}}}, "finite number"),
        ({"shift": {"action_delay": 1.5}}, "whole number"),
        ({"constraints": {"ceiling": 1}}, "choose from height, speed, wall"),
        ({"constraints": {"speed": "safety"}}, "safety_gymnasium"),
        ({"constraints": {"speed": 12}}, "below 10"),
        ({"constraints": {"speed": {"limt": 1}}}, "did you mean 'limit'"),
        ({"constraints": {"wall": 0}}, "where the body starts"),
        ({"observe_position": "no"}, "true or false"),
        ({"shifts": {}}, "did you mean 'shift'"),
        ({"id": ANT, "shift": {"limb_size": {"torso": 4}}}, "below 3"),
        ({"id": "MCWM/AntBroken-v5", "constraints": {"speed": 1}}, "its own constraints"),
    ],
)
def test_what_cannot_be_built_is_refused_with_the_choices(kwargs, message):
    with pytest.raises(ValueError, match=message):
        gym.make(**{"id": HOPPER} | kwargs)
