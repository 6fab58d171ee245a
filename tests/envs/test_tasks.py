import copy
import os
import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env as gymnasium_check
from stable_baselines3.common.env_checker import check_env as sb3_check

import mcwm_envs
from mcwm_envs.physics import without_total_mass_warning

CHEETAH, WALKER, ANT = mcwm_envs.TASKS
every_task = pytest.mark.parametrize("task", [CHEETAH, WALKER, ANT])
every_domain = pytest.mark.parametrize("domain", ["target", "simulator"])
DIAGNOSTICS = {"violation", "cost", "violation_cause", "violation_penalty"}


def actions(env, steps, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (steps, *env.action_space.shape)).astype(np.float32)


def trajectory(env, steps=20):
    env.reset(seed=0)
    return np.array([env.step(action)[0] for action in actions(env, steps)])


def stock_twin(task, domain):
    """The stock env, shifted here from the method's table."""
    if task == ANT:
        return gym.make("Ant-v5", include_cfrc_ext_in_observation=False)
    with without_total_mass_warning():
        stock = gym.make("HalfCheetah-v5" if task == CHEETAH else "Walker2d-v5")
    if domain == "simulator" and task == CHEETAH:
        stock.unwrapped.model.opt.gravity[2] = -19.62
    elif domain == "simulator":
        stock.unwrapped.model.geom_friction[:] *= 0.3
    return stock


def kick(env, task):
    """A start from which the constraint is broken."""
    data = env.unwrapped.data
    data.qvel[0 if task == ANT else 1] = 1.0 if task == WALKER else 4.0
    env.unwrapped.set_state(data.qpos.copy(), data.qvel.copy())


@every_task
@every_domain
def test_matches_a_stock_env_stepped_alongside(task, domain):
    ours, stock = gym.make(task, domain=domain), stock_twin(task, domain)
    flags, done = [], True
    for step, action in enumerate(actions(ours, 600)):
        if done:
            np.testing.assert_array_equal(ours.reset(seed=step)[0], stock.reset(seed=step)[0])
            kick(ours, task), kick(stock, task)
        applied = action.copy()
        if task == ANT and domain == "target":
            applied[4:] = 0
        obs, reward, done, _, info = ours.step(action)
        stock_obs, stock_reward, stock_done, _, _ = stock.step(applied)
        if task == ANT:
            x, y = stock.unwrapped.data.qpos[:2]
            stock_reward = np.hypot(x, y) + 1 - 0.5 * np.sum(applied**2)
            penalty = max(abs(stock_obs[13]) - 1.5, 0) ** 2
        else:
            penalty = 10 * max(stock_obs[0] - (0.2 if task == CHEETAH else 1.25), 0) ** 2
        np.testing.assert_array_equal(obs, stock_obs)
        assert reward == pytest.approx(stock_reward - penalty, abs=1e-6)
        assert done is bool(stock_done)
        assert info["violation"] is bool(penalty > 0)
        assert info["cost"] == float(penalty > 0)
        assert info["violation_penalty"] == pytest.approx(penalty)
        assert info["violation_cause"] == ("" if penalty == 0 else "speed" if task == ANT else "height")
        flags.append(info["violation"])
    assert 0 < sum(flags) < len(flags)


@pytest.mark.parametrize(("speed", "penalised"), [(0.0, False), (-4.0, True)])
def test_the_ant_wall_ends_the_episode_and_counts_once(speed, penalised):
    env = gym.make(ANT)
    env.reset(seed=0)
    data = env.unwrapped.data
    data.qpos[0], data.qvel[0] = -3.2, speed
    obs, reward, terminated, _, info = env.step(np.zeros(8, np.float32))
    assert terminated
    assert reward == pytest.approx(-((abs(obs[13]) - 1.5) ** 2) if penalised else 0)
    assert (info["violation"], info["cost"], info["violation_cause"]) == (True, 1.0, "wall")


def test_exactly_the_last_four_ant_actions_are_dead_and_the_callers_array_is_kept():
    env = gym.make(ANT)

    def after(action):
        env.reset(seed=0)
        return env.step(action)[0]

    pushes = np.eye(8, dtype=np.float32)
    idle = after(np.zeros(8, np.float32))
    assert [np.array_equal(after(push), idle) for push in pushes] == [False] * 4 + [True] * 4
    np.testing.assert_array_equal(pushes, np.eye(8))


def test_walker_friction_reaches_the_contacts():
    for domain, friction in (("target", 1.9), ("simulator", 0.57)):
        env = gym.make(WALKER, domain=domain)
        env.reset(seed=0)
        for _ in range(40):
            env.step(np.zeros(6, np.float32))
        assert env.unwrapped.data.contact.friction[:, 0].max() == pytest.approx(friction)


@every_task
def test_batched_rules_agree_with_step_and_pass_real_rows(task):
    env = gym.make(task)
    obs, rows = env.reset(seed=0)[0], []
    for action in actions(env, 1000):
        next_obs, reward, terminated, _, info = env.step(action)
        rows.append((obs, action, reward, next_obs, terminated, info["violation"], info["violation_penalty"]))
        obs = env.reset()[0] if terminated else next_obs
    obs, action, reward, next_obs, terminated, violation, penalty = map(np.array, zip(*rows, strict=True))
    rules = env.unwrapped.rules
    np.testing.assert_array_equal(rules.terminated(next_obs), terminated)
    np.testing.assert_array_equal(rules.violation(next_obs), violation)
    np.testing.assert_allclose(rules.penalty(next_obs), penalty)
    upright = np.abs(next_obs[:, 1]) < 3
    assert rules.plausible(obs, action, reward, next_obs)[upright].mean() >= 0.99
    if task == WALKER:
        assert (next_obs[terminated, 1] < -1).any()


@pytest.mark.parametrize(
    ("coordinate", "low", "high"),
    [(0, -1, 2), (1, -3, 3), (2, -1.5, 1.5), (7, -1.5, 1.5), (8, -15, 15), (9, -15, 15), (10, -30, 30)]
    + [(joint, -40, 40) for joint in (11, 16)],
)
def test_cheetah_predicates_hold_the_stated_bounds(coordinate, low, high):
    obs = np.zeros((4, 17))
    obs[:, coordinate] = low - 0.01, low, high, high + 0.01
    passed = gym.make(CHEETAH).unwrapped.rules.plausible(obs, np.zeros((4, 6)), np.zeros(4), obs)
    assert passed.tolist() == [False, True, True, False]


def test_predicates_on_jumps_rewards_and_non_finite_rows():
    obs, action = np.zeros((5, 17)), np.zeros((5, 6))
    next_obs = obs.copy()
    next_obs[:3, 12] = 29, -31, np.nan
    reward = np.array([10, 0, 0, -10.1, np.nan])
    for task, expected in ((CHEETAH, [1, 0, 0, 0, 0]), (WALKER, [0, 0, 0, 1, 0]), (ANT, [1, 1, 1, 1, 1])):
        assert gym.make(task).unwrapped.rules.plausible(obs, action, reward, next_obs).tolist() == expected


@every_task
def test_coordinates_are_named_after_the_model(task):
    env = gym.make(task).unwrapped
    obs, _ = env.reset(seed=0)
    named = dict(zip(env.observation_names, obs, strict=True))
    assert len(named) == (27 if task == ANT else 17)
    assert named["height"] == env.data.qpos[2 if task == ANT else 1]
    assert named["x_vel"] == env.data.qvel[0]
    for actuator, name in enumerate(env.action_names):
        joint = env.data.joint(env.model.actuator_trnid[actuator, 0])
        assert joint.name.removesuffix("_joint") == name
        assert (named[name], named[f"{name}_vel"]) == (joint.qpos[0], joint.qvel[0])


@every_task
@every_domain
def test_passes_both_env_checkers(task, domain):
    env = gym.make(task, domain=domain)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*observation space (min|max)imum value is")
        gymnasium_check(env.unwrapped, skip_render_check=True)
        sb3_check(env)
    assert env.spec.max_episode_steps == 1000


@every_task
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_keeps_its_domain(task, duplicate):
    simulator, target = (gym.make(task, domain=d, reset_noise_scale=0.02) for d in ("simulator", "target"))
    np.testing.assert_array_equal(trajectory(duplicate(simulator)), trajectory(simulator))
    np.testing.assert_array_equal(trajectory(duplicate(target)), trajectory(target))
    assert not np.allclose(trajectory(simulator), trajectory(target))


@every_task
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_vector_env_carries_diagnostics_through_its_resets(task, mode):
    envs = gym.make_vec(task, 2, mode, domain="simulator", max_episode_steps=3)
    infos = [envs.reset(seed=0)[1], *(envs.step(action)[4] for action in actions(envs, 6))]
    assert envs.get_attr("domain") == ("simulator", "simulator")
    envs.close()
    assert all(info[f"_{key}"].all() for info in infos for key in DIAGNOSTICS)
    assert not infos[0]["violation"].any()


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="unknown domain 'sim'"):
        gym.make(ANT, domain="sim")
    with pytest.raises(ValueError, match="unknown argument 'healthy_z_range'"):
        gym.make(WALKER, healthy_z_range=(0, 9))
    with pytest.raises(ValueError, match=r"shape \(8,\), got \(1,\)"):
        gym.make(ANT).unwrapped.step(np.zeros(1))


def test_only_the_total_mass_warning_is_silenced(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    gym.make(CHEETAH)
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())
    assert mujoco.get_mju_user_warning() is None
    with pytest.warns(UserWarning, match="another"), without_total_mass_warning():
        mujoco.get_mju_user_warning()("another")


RENDER = """
import gymnasium as gym, mcwm_envs
for task in mcwm_envs.SUITE:
    env = gym.make(task, render_mode="rgb_array", width=96, height=64)
    env.reset(seed=0)
    first = env.render()
    for _ in range(10):
        env.step(env.action_space.high)
    assert first.shape == (64, 96, 3) and first.std() > 10 and (env.render() != first).any(), task
    env.close()
"""


def test_renders_moving_pictures(pytestconfig):
    # In its own process, because OpenGL's back end is chosen once.
    env = ({"MUJOCO_GL": "egl"} if sys.platform == "linux" else {}) | dict(os.environ)
    done = subprocess.run(
        [sys.executable, "-c", RENDER], env=env, cwd=pytestconfig.rootpath, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
