"""ODRL's tasks against the numbers of its XML files."""

import pickle

import gymnasium as gym
import mujoco
import numpy as np
import pytest

from mcwm_envs import odrl

LEVELS = ("easy", "medium", "hard")
each_level = pytest.mark.parametrize("level", range(3))


def model_of(name, **kwargs):
    return gym.make(f"MCWM/ODRL-{name}-v5", **kwargs).unwrapped.model


def posed(model):
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    return data


def capsule(model, name):
    """Its two ends in the starting pose, sorted by x and then by z, and its radius."""
    geom, (radius, half, _) = posed(model).geom(name), model.geom(name).size
    axis = half * geom.xmat.reshape(3, 3)[:, 2]
    ends = sorted([(geom.xpos - axis).round(9).tolist(), (geom.xpos + axis).round(9).tolist()])
    return [*ends[0], *ends[1], radius]


def anchor(model, joint):
    return posed(model).joint(joint).xanchor


def test_there_are_twenty_tasks_a_body_with_odrls_reference_returns():
    ids = [name for name in gym.registry if name.startswith("MCWM/ODRL-")]
    assert [sum(f"-{body}-" in name for name in ids) for body in odrl.BODIES] == [20] * 4
    for name, returns in {
        "HalfCheetah-friction-0.1": (-280.18, 41696.5),
        "HalfCheetah-gravity-5.0": (-280.18, 3756.24),
        "Hopper-morph-foot-easy": (-26.34, 3234.3),
        "Walker2d-friction-2.0": (10.08, 5180.0),
        "Walker2d-kinematic-footjnt-hard": (10.08, 4592.3),
        "Ant-gravity-0.5": (-325.6, 4317.1),
    }.items():
        assert odrl.TASKS[f"MCWM/ODRL-{name}-v5"].reference_returns == returns


def trajectory(env):
    """Full torque in three patterns, which takes every joint to its limits."""
    env.reset(seed=0)
    ones = np.ones(env.action_space.shape, np.float32)
    patterns = [np.resize([1, -1], len(ones)) * ones, -ones, ones]
    return np.array([env.step(action)[0] for action in np.repeat(patterns, (40, 25, 15), axis=0)])


@pytest.mark.parametrize("body", odrl.BODIES)
def test_every_task_moves_in_its_own_way_and_its_simulator_is_the_stock_body(body):
    ids = [name for name, task in odrl.TASKS.items() if task.body == body]
    stock = trajectory(gym.make(f"MCWM/{body}-v5"))
    played = [stock, *(trajectory(gym.make(name)) for name in ids)]
    gaps = np.abs(np.array(played)[:, None] - played).max((2, 3)) + np.eye(21)
    assert np.isfinite(played).all() and gaps.min() > 0.01
    for name in ids[::4]:
        np.testing.assert_array_equal(trajectory(gym.make(name, domain="simulator")), stock)
    np.testing.assert_array_equal(trajectory(pickle.loads(pickle.dumps(gym.make(ids[-1])))), played[-1])


@pytest.mark.parametrize("factor", [0.1, 0.5, 2.0, 5.0])
@pytest.mark.parametrize(
    ("body", "foot"), [("HalfCheetah", 0.4), ("Hopper", 2), ("Walker2d", 1.9), ("Ant", 1)]
)
def test_gravity_and_the_friction_of_a_foot_on_the_floor(body, foot, factor):
    """ODRL leaves Hopper's floor at 1, which would give both of its low factors a friction of 1."""
    assert model_of(f"{body}-gravity-{factor}").opt.gravity[2] == pytest.approx(-9.81 * factor)
    env = gym.make(f"MCWM/ODRL-{body}-friction-{factor}-v5").unwrapped
    env.reset(seed=0)
    while not env.data.ncon:
        env.step(np.zeros(env.action_space.shape))
    assert env.data.contact[0].friction[0] == pytest.approx(foot * factor)


RANGES = {
    "HalfCheetah-kinematic-footjnt": {"bfoot": (-0.4, 0.785), "ffoot": (-0.5, 0.5)},
    "HalfCheetah-kinematic-thighjnt": {"bthigh": (-0.52, 1.05), "fthigh": (-1, 0.7)},
    "Hopper-kinematic-footjnt": {"foot_joint": np.radians([-45, 45])},
    "Hopper-kinematic-legjnt": {"leg_joint": np.radians([-150, 0])},
    "Walker2d-kinematic-footjnt": dict.fromkeys(["foot_joint", "foot_left_joint"], np.radians([-45, 45])),
    "Walker2d-kinematic-thighjnt": dict.fromkeys(["thigh_joint", "thigh_left_joint"], np.radians([-150, 0])),
    "Ant-kinematic-hipjnt": {f"hip_{leg}": np.radians([-30, 30]) for leg in (1, 2, 3, 4)},
    "Ant-kinematic-anklejnt": {},
}


@each_level
@pytest.mark.parametrize("task", RANGES)
def test_a_kinematic_task_narrows_its_joints_and_no_others(task, level):
    model, stock = (model_of(f"{task}-{LEVELS[level]}", domain=domain) for domain in ("target", "simulator"))
    for joint, ends in RANGES[task].items():
        stock.joint(joint).range[:] = np.multiply(ends, (0.8, 0.5, 0.2)[level])
    if "ankle" in task:
        for leg, sign in {1: 1, 2: -1, 3: -1, 4: 1}.items():
            stock.joint(f"ankle_{leg}").range[:] = sorted(sign * np.radians([30, (62, 50, 38)[level]]))
    np.testing.assert_allclose(model.jnt_range, stock.jnt_range)


@each_level
def test_half_cheetahs_torso(level):
    model, half = model_of(f"HalfCheetah-morph-torso-{LEVELS[level]}"), (0.4, 0.25, 0.1)[level]
    assert capsule(model, "torso") == pytest.approx([-half, 0, 0.7, half, 0, 0.7, 0.046])
    assert [anchor(model, joint)[0] for joint in ("bthigh", "fthigh")] == pytest.approx([-half, half])
    assert [*model.geom("head").pos, *model.geom("head").size] == pytest.approx(
        [half + 0.1, 0, 0.1, 0.046, 0.15, 0]
    )
    assert model.body_mass.sum() == pytest.approx(14)


@each_level
def test_half_cheetahs_thighs(level):
    model, back = model_of(f"HalfCheetah-morph-thigh-{LEVELS[level]}"), (0.11, 0.08, 0.02)[level]
    front = [(-0.09, -0.1), (-0.07, -0.08), (-0.04, -0.05)][level]
    for limb, child, (x, z) in [
        ("bthigh", "bshin", (back, -back)),
        ("bshin", "bfoot", (-0.13, -0.15)),
        ("fthigh", "fshin", front),
        ("fshin", "ffoot", (0.11, -0.13)),
    ]:
        start, end = anchor(model, limb), anchor(model, child)
        assert end - start == pytest.approx([x, 0, z])
        first, second = sorted([start.tolist(), end.tolist()])
        assert capsule(model, limb) == pytest.approx([*first, *second, 0.046])
    assert (anchor(model, "bthigh")[2], model.body_mass.sum()) == pytest.approx((0.7, 14))


def capsule_mass(length, radius, density=1000):
    return density * np.pi * radius**2 * (length + 4 / 3 * radius)


@each_level
def test_hoppers_foot(level):
    model, share = model_of(f"Hopper-morph-foot-{LEVELS[level]}"), (0.8, 0.6, 0.4)[level]
    assert capsule(model, "foot_geom") == pytest.approx(
        [-0.13 * share, 0, 0.1, 0.26 * share, 0, 0.1, 0.06 * share]
    )
    assert model.body("foot").mass[0] == pytest.approx(capsule_mass(0.39 * share, 0.06 * share))


@each_level
@pytest.mark.parametrize("body", ["Hopper", "Walker2d"])
def test_a_torso_grows_upward(body, level):
    model = model_of(f"{body}-morph-torso-{LEVELS[level]}")
    length, radius = [(0.48, 0.075), (0.64, 0.1), (0.8, 0.125)][level]
    assert capsule(model, "torso_geom") == pytest.approx([0, 0, 1.05, 0, 0, 1.05 + length, radius])
    assert anchor(model, "thigh_joint") == pytest.approx([0, 0, 1.05])
    assert model.body("torso").mass[0] == pytest.approx(capsule_mass(length, radius))


@each_level
@pytest.mark.parametrize("side", ["", "_left"])
def test_walkers_knees(side, level):
    model, knee = model_of(f"Walker2d-morph-leg-{LEVELS[level]}"), (0.5, 0.35, 0.2)[level]
    heights = [anchor(model, f"{joint}{side}_joint")[2] for joint in ("thigh", "leg", "foot")]
    assert heights == pytest.approx([1.05, knee, 0.1])
    assert capsule(model, f"thigh{side}_geom") == pytest.approx([0, 0, knee, 0, 0, 1.05, 0.05])
    assert capsule(model, f"leg{side}_geom") == pytest.approx([0, 0, 0.1, 0, 0, knee, 0.04])


@each_level
@pytest.mark.parametrize(("part", "count"), [("alllegs", 4), ("halflegs", 2)])
def test_ants_last_segments(part, count, level):
    model, share = model_of(f"Ant-morph-{part}-{LEVELS[level]}"), (0.8, 0.5, 0.2)[level]
    for leg, name in enumerate(("left", "right", "third", "fourth")):
        length = np.hypot(0.4, 0.4) * (share if leg < count else 1)
        assert model.geom(f"{name}_ankle_geom").size[:2] == pytest.approx([0.08, length / 2])


def test_a_further_shift_is_added_to_the_tasks_own():
    model = model_of("Hopper-gravity-0.5", shift={"friction": 2})
    assert (model.opt.gravity[2], model.geom("floor").friction[0]) == pytest.approx((-4.905, 2))


def test_a_longer_leg_does_not_start_in_the_floor():
    model = gym.make("MCWM/Hopper-v5", shift={"limb_length": {"leg": 2}}).unwrapped.model
    assert [anchor(model, joint)[2] for joint in ("leg_joint", "foot_joint")] == pytest.approx([1.1, 0.1])


@pytest.mark.parametrize(
    "level", [0.5, {"leg": [1, 2]}, {"leg": [0, 0, 0]}, {"leg": ["a", 0, 1]}, {"torso": [1, 0, 0]}]
)
def test_a_bad_vector_is_refused(level):
    with pytest.raises(ValueError, match=r"limb_vector|unknown joint"):
        gym.make("MCWM/Hopper-v5", shift={"limb_vector": level})
