import pickle
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
import torch
from minari.data_collector import EpisodeBuffer
from runs import TOY, summary, train
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from toys import Slider, every_agent_with_target_steps, stored, tiny_mcwm, tiny_plus, tiny_sac

from mcwm_agents import RoutedWorldModel
from mcwm_agents.data.logs.expected import Expected
from mcwm_agents.data.logs.sources import load_transitions
from mcwm_agents.errors import InputError
from mcwm_agents.world_models.router import Router
from mcwm_agents.zoo.cli import main

pytestmark = pytest.mark.usefixtures("scratch_folder")


@pytest.fixture(autouse=True)
def minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def falling():
    return Slider(ends_beyond=1.9, horizon=5)


def play(episodes=40):
    env, steps = falling(), []
    env.action_space.seed(0)
    for episode in range(episodes):
        obs, ended = env.reset(seed=episode)[0], False
        while not ended:
            action = env.action_space.sample()
            next_obs, reward, terminal, cut, info = env.step(action)
            steps.append(
                (obs, action, reward, next_obs, terminal, cut and not terminal, info["cost"], episode)
            )
            obs, ended = next_obs, terminal or cut
    names = [
        "observations",
        "actions",
        "rewards",
        "next_observations",
        "terminals",
        "timeouts",
        "costs",
        "episodes",
    ]
    return dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))


LOG = play()
ENDS = LOG["terminals"] | LOG["timeouts"]
assert LOG["terminals"].sum() > 5 < LOG["timeouts"].sum()


def load(source, **wanted):
    env = falling()
    defaults = {"names": (["x", "bias"], ["act_push"]), "violation_key": None}
    expected = Expected(env.observation_space, env.action_space, **defaults | wanted)
    return load_transitions(source, "target_data", "cpu", torch.float64, expected)


def without(*names):
    return {name: array for name, array in LOG.items() if name not in names}


def assert_rows(rows, index=slice(None), costs=True):
    columns = {"obs": "observations", "action": "actions", "reward": "rewards"}
    columns |= {"next_obs": "next_observations", "terminated": "terminals"} | (
        {"violation": "costs"} if costs else {}
    )
    for ours, theirs in columns.items():
        np.testing.assert_allclose(getattr(rows, ours), LOG[theirs][index], atol=1e-6, err_msg=ours)


def assert_steps(rows, history):
    found = np.column_stack([rows.obs[:, 0], rows.action[:, 0], rows.reward, rows.next_obs[:, 0]])
    np.testing.assert_allclose(found, history, atol=1e-5)


def hdf5(arrays):
    with h5py.File("log.hdf5", "w") as file:
        file.update(arrays | {"infos/qpos": LOG["observations"], "metadata/algorithm": "SAC"})
    return "log.hdf5"


def test_a_dsrl_file_with_columns_for_its_scalars():
    arrays = {name: array.reshape(len(array), -1) for name, array in without("episodes").items()}
    assert_rows(load(hdf5(arrays)).rows)


@pytest.mark.parametrize("marks", ["timeouts", "episodes", "the time limit"])
def test_successors_never_cross_a_reset(marks):
    arrays = without("next_observations", *{"timeouts", "episodes"} - {marks})
    rows, unpaired, _ = load(hdf5(arrays), time_limit=5 if marks == "the time limit" else None)
    assert_rows(rows, ~ENDS)
    np.testing.assert_allclose(unpaired.reward, LOG["rewards"][LOG["terminals"]], atol=1e-6)
    assert unpaired.terminated.all()


@pytest.mark.parametrize("make", [tiny_mcwm, tiny_plus])
def test_a_terminal_row_without_a_successor_trains_the_critic_and_no_dynamics(make, monkeypatch):
    fitted, drawn, route = [], [], Router.route
    monkeypatch.setattr(
        Router, "route", lambda self, rows, *more: fitted.append(rows) or route(self, rows, *more)
    )
    model = make(falling, target_data=without("next_observations"), offline_steps=30, learning_starts=0)
    if make is tiny_plus:
        model.pretrain()
    update = model._update
    model._update = lambda real: drawn.append(real.terminated.sum()) or update(real)
    model.learn(0)
    assert [(len(rows), rows.terminated.sum()) for rows in fitted] == [((~ENDS).sum(), 0)]
    assert sum(drawn) > 0 and model.access["target_logged"] == (~LOG["timeouts"]).sum()


def test_a_minari_dataset_by_its_id_its_folder_or_itself():
    def episode(number):
        own = {name: array[LOG["episodes"] == number] for name, array in LOG.items()}
        return EpisodeBuffer(
            observations=np.vstack([own["observations"], own["next_observations"][-1]]),
            actions=own["actions"],
            rewards=own["rewards"],
            terminations=own["terminals"],
            truncations=own["timeouts"],
            infos={"cost": np.append(0, own["costs"])},
        )

    env = falling()
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    with pytest.warns(UserWarning):
        dataset = minari.create_dataset_from_buffers("toy/slider-v0", list(map(episode, range(40))), **spaces)
    for source in (
        dataset,
        "toy/slider-v0",
        "minari/toy/slider-v0",
        "minari/toy/slider-v0/data/main_data.hdf5",
    ):
        assert_rows(load(source).rows)
    with pytest.raises(InputError, match="toy/other-v0"):
        load("toy/other-v0")


@pytest.mark.parametrize(("n_envs", "size"), [(1, 100), (2, 100), (1, 25)])
def test_a_pickled_replay_of_sb3_is_read_only_when_trusted(n_envs, size):
    envs = make_vec_env(falling, n_envs)
    SAC("MlpPolicy", envs, buffer_size=size, policy_kwargs={"net_arch": [4]}).learn(60).save_replay_buffer(
        "r.pkl"
    )
    with pytest.raises(InputError, match=r"is a pickle.*trusted"):
        load("r.pkl")
    rows = load("r.pkl", trusted=True).rows
    history = np.array([step for env in envs.envs for step in env.unwrapped.history[-size:]])
    assert_steps(rows, history)
    assert rows.terminated.tolist() == (abs(history[:, 3]) > 1.9).tolist()


def test_a_pickle_that_is_not_trusted_is_not_run():
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    Path("r.pkl").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(InputError, match="is a pickle"):
        tiny_sac(target_data="r.pkl")
    assert not Path("ran").exists()


def test_a_saved_agent_is_a_log_and_exports_to_minari():
    env = falling()
    model = tiny_sac(env, validation=None).learn(83)
    model.save("agent")
    model.save_replay_buffer("replay.pkl")
    assert main(["export", "agent.zip", "--minari", "toy/run-v0"]) == 0
    for source in ("agent.zip", "replay.pkl", model.replay_buffer, "toy/run-v0"):
        rows = load(source).rows
        assert_steps(rows, env.history)
        assert rows.violation.tolist() == [step[3] > 0.5 for step in env.history]
        assert rows.terminated.tolist() == [abs(step[3]) > 1.9 for step in env.history]
    dataset = minari.load_dataset("toy/run-v0")
    assert dataset.total_steps == 83 and dataset.total_episodes in (len(env.seeds), len(env.seeds) - 1)
    assert main(["export", "agent.zip", "--minari", "toy/run-v0"]) == 2


@pytest.mark.parametrize("algo", ["target_sac", "sac"])
def test_a_run_adapts_from_another_runs_folder_alone(algo):
    assert train(algo, "first", env=TOY[:2]) == 0
    words = ["train", "--algo", "target_sac", *TOY[:2], "--run-dir", "r", "--target-data", "first", "-n", "0"]
    assert (
        main([*words, "--hyperparams", "offline_steps:20", "policy_kwargs.net_arch:[8]", "test.episodes:1"])
        == 0
    )
    record = summary("r")
    assert record["access"] == {
        "target_train": 0,
        "target_logged": 120,
        "target_validation": 0,
        "simulator": 0,
        "target_test": 10,
    }
    assert record["updates"] == 20


@every_agent_with_target_steps
def test_learning_from_logs_alone_never_touches_the_env(make):
    env = falling()
    model = make(env, target_data=LOG, offline_steps=25).learn(0)
    assert (env.history, env.seeds) == ([], []) and model.diagnostics()["updates"] >= 25
    assert model.learn(20).access["target_train"] == 20 == len(env.history)


def test_a_policy_is_learned_from_logs_alone():
    settings = {
        "learning_rate": 3e-3,
        "gamma": 0.5,
        "batch_size": 64,
        "policy_kwargs": {"net_arch": [32, 32]},
    }
    model = tiny_sac(falling, target_data=play(150), offline_steps=1_000, ent_coef=0.01, **settings).learn(0)
    actions = model.predict(np.array([[-0.8, 1], [0, 1], [0.8, 1]]), deterministic=True)[0]
    np.testing.assert_allclose(actions[:, 0], [2.3, 1.5, 0.7], atol=0.35)


# CSV files.


def table(header=("episode", "x", "bias", "push", "reward", "terminated", "cost")):
    columns = LOG["episodes"], *LOG["observations"].T, LOG["actions"][:, 0], LOG["rewards"]
    rows = zip(*(column.tolist() for column in (*columns, LOG["terminals"] * 1, LOG["costs"])), strict=True)
    return [list(header), *([str(cell) for cell in row] for row in rows)]


def text(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def with_cell(line, column, cell):
    rows = table()
    rows[line - 1][column] = cell
    return text(rows)


def csv_file(content):
    Path("log.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return "log.csv"


SAVED_AS = {
    "clean": text(table()),
    "numbered": text(table(("episode", "obs_0", "obs_1", "action_0", "reward", "terminal", "cost"))),
    "semicolons and decimal commas": text(table(), ";", "\r\n").replace(".", ","),
    "quoted decimal commas": text([f'"{cell}"' for cell in row] for row in table()).replace(".", ","),
    "tabs in UTF-16": text(table(), "\t").encode("utf-16"),
    "a byte order mark": text(table()).encode("utf-8-sig"),
    "a title in a code page": ("Prüfstand 2, reward run\n\n" + text(table())).encode("cp1252"),
    "empty rows": text(table(), end="\n,,,,,,\n\n"),
    "another order": text(row[::-1] for row in table()),
    "capitals and units": text(
        table(("Episode", " X (m)", "BIAS", "Push [N]", "Reward ", "Terminated", "Cost"))
    ),
    "other columns": text(["t", *row, "a note"] for row in table()),
    "words for flags": text(
        [*row[:5], {"0": "FALSE", "1": "True"}.get(row[5], row[5]), row[6]] for row in table()
    ),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_csv_as_people_save_it_reads_like_a_clean_one(how):
    rows, unpaired, has_signal = load(csv_file(SAVED_AS[how]))
    assert_rows(rows, ~ENDS)
    assert has_signal and len(unpaired) == LOG["terminals"].sum()


def test_a_csv_with_next_columns_keeps_every_row():
    after = [["next_x", "next_bias"], *LOG["next_observations"].astype(str).tolist()]
    assert_rows(load(csv_file(text(row[1:] + more for row, more in zip(table(), after, strict=True)))).rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_cell(7, 1, "n/a"), "line 7, column 'x': 'n/a' is not a number"),
        (with_cell(7, 4, ""), "line 7, column 'reward': the cell is empty"),
        (with_cell(9, 1, "nan"), "NaN or infinite .* line 9, column 'x'"),
        (with_cell(9, 3, "3.5"), "lie outside .* line 9, column 'push'"),
        (with_cell(9, 5, "2"), "neither 0 nor 1 .* line 9, column 'terminated'"),
        (with_cell(4, 1, "0,5"), "line 4 has 8 cells, and the header 7"),
        (with_cell(4, 1, '"1,234"'), "one decimal mark"),
        (with_cell(1, 2, "bais"), "no column 'bias'.*is it 'bais'"),
        (with_cell(1, 6, "X"), "the column 'x' twice"),
        (with_cell(1, 6, "obs_2"), "'obs_2', and the env has no such coordinate"),
        (text(row[1:5] for row in table()), "does not say where episodes end"),
        (text(table()[:1]), "no rows below its header"),
        (text(table()[1:]), "no header"),
        ("", "no header"),
    ],
    ids=range(14),
)
def test_a_malformed_csv_names_its_cause(content, message):
    with pytest.raises(InputError, match=message):
        load(csv_file(content))


def test_a_malformed_array_names_its_row_and_column():
    broken = LOG["observations"].copy()
    broken[12, 1] = np.inf
    with pytest.raises(
        InputError, match="observations is NaN or infinite in 1 of its rows, first in row 12, column 1"
    ):
        load(hdf5(LOG | {"observations": broken}))


def test_logs_serve_as_the_simulator_and_for_the_world_model_alone():
    numbered = csv_file(SAVED_AS["numbered"])
    model = tiny_mcwm(falling, sim_env=None, sim_data=hdf5(LOG), target_data=numbered)
    assert_rows(stored(model, int((~ENDS).sum())), ~ENDS)
    assert model.learn(20).access["simulator"] == len(ENDS)
    brief = {"ensemble": {"hidden": [16], "epochs": 2}, "residual": {"epochs": 2}}
    from_files = RoutedWorldModel(seed=0, **brief).fit("log.hdf5", numbered)
    assert from_files.risks == RoutedWorldModel(seed=0, **brief).fit(LOG, without("next_observations")).risks


def test_a_dict_observation_is_read_from_columns_named_after_its_keys():
    space = gym.spaces.Dict({"x": gym.spaces.Box(-9, 9, (1,)), "bias": gym.spaces.Box(-9, 9, (1,))})
    env = gym.wrappers.TransformObservation(falling(), lambda obs: {"x": obs[:1], "bias": obs[1:]}, space)
    file = csv_file(text(table(("episode", "x", "bias", "action", "reward", "terminated", "cost"))))
    rows = stored(tiny_sac(env, target_data=file), int((~ENDS).sum()))
    np.testing.assert_allclose(rows.obs, LOG["observations"][~ENDS, ::-1], atol=1e-6)
