"""Tiny runs from the command line."""

import json
from pathlib import Path

import pytest
from toys import TINY, TINY_BACKBONE, tiny_settings

from mcwm_agents.registry import ALGORITHMS, class_name
from mcwm_agents.zoo.algorithms import is_agent
from mcwm_agents.zoo.cli import main
from mcwm_agents.zoo.run.checkpoints import Checkpoints

WALKER = "MCWM/WalkerFriction-v5"
TOY = ["--env", "Toy/Slider-v0", "--sim-env", "Toy/SliderSim-v0"]


def tiny(settings=TINY, steps=120):
    pairs = [f"{key}:{json.dumps(value)}" for key, value in settings.items()]
    return ["-n", str(steps), "--hyperparams", *pairs, "test.episodes:3"]


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def results(folder):
    return {key: value for key, value in summary(folder).items() if key not in ("timing", "peak_memory_mb")}


_SB3 = {name: value for name, value in TINY_BACKBONE.items() if name != "precision"}
SETTINGS = {algo: tiny_settings(class_name(algo)) if is_agent(algo) else _SB3 for algo in ALGORITHMS}
SETTINGS["mcwm_sysid"] = SETTINGS["mcwm_plus"] | {"calibration": {"steps": 120, "initial_steps": 30}}
SETTINGS["sim_sac"] = TINY_BACKBONE | {"initial_steps": 0}


def command(algo, folder, *more, env=("--env", WALKER), steps=120, **settings):
    return [
        "train",
        "--algo",
        algo,
        *env,
        "--run-dir",
        str(folder),
        *more,
        *tiny(SETTINGS[algo] | settings, steps),
    ]


def train(*args, **kwargs):
    return main(command(*args, **kwargs))


class Crash(BaseException):
    """Leaves the folder as a kill would: no handler saves anything for it."""


def crash():
    raise Crash


def at_call(patch, owner, name, number, action):
    calls, original = [], getattr(owner, name)

    def counted(*args, **kwargs):
        calls.append(1)
        if len(calls) == number:
            action()
        return original(*args, **kwargs)

    patch.setattr(owner, name, counted)
    return calls


def crashed(owner, name, number, *args, just_saved=False, **kwargs):
    """`just_saved` has a checkpoint fall due just before the crash, and at each simulator episode."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Crash):
        calls = at_call(patch, owner, name, number, crash)
        if just_saved:
            due = property(lambda self: len(calls) == number - 1 or self.trainer.simulator_progress())
            patch.setattr(Checkpoints, "_overdue", due)
        train(*args, **kwargs)
