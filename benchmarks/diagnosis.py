"""How well `diagnose` finds known shifts from 1,000 random steps, and how often it raises a false alarm."""

import time
from typing import Any

import gymnasium as gym

from benchmarks.measure import print_table
from mcwm_agents import diagnose
from mcwm_agents.diagnosis.result import describe_level
from mcwm_agents.schema import leaves

NOISE = {"observation_noise": 0.01}
SHIFTED: list[tuple[str, dict[str, Any]]] = [
    *((task, {}) for task in ("HalfCheetahGravity", "WalkerFriction", "AntBroken")),
    ("Hopper", {"mass": {"torso": 1.5}, "friction": 0.5}),
    ("Hopper", {"action_delay": 1, "damping": 2}),
    ("HalfCheetah", {"mass": 1.3, "damping": {"fshin": 2}}),
    ("Walker2d", {"gravity": 1.5, "actuator_strength": {"leg_left": 0.5}}),
    ("Ant", {"friction": 0.5, "mass": {"torso": 2}}),
    ("HalfCheetah", {"gravity": 0.7, "actuator_strength": {"bshin": 0.5}} | NOISE),
    ("Hopper", {"mass": {"torso": 1.5}, "actuator_strength": {"foot": 0.7}} | NOISE),
    ("Hopper", {"limb_size": {"foot": 0.6}}),
    ("HalfCheetah", {"joint_range": 0.5}),
]


def _diagnosed(body: str, shift: dict[str, Any], seed: int) -> Any:
    return diagnose(f"MCWM/{body}-v5", gym.make(f"MCWM/{body}-v5", shift=shift), seed=seed)


def _row(body: str, shift: dict[str, Any]) -> tuple[str, ...]:
    start = time.process_time()
    found = _diagnosed(body, shift, seed=0)
    levels = ", ".join(f"{name} {describe_level(name, level)}" for name, level in found.parameters.items())
    truth = ", ".join(f"{name} {level}" for name, level in leaves(shift))
    share = "" if found.explained is None else f"{found.explained:.0%}"
    return (
        body,
        truth,
        levels or ("none" if found.gap else "no gap"),
        share,
        f"{time.process_time() - start:.0f}",
    )


def main(seeds: int) -> None:
    print_table(("task", "shift", "found", "explained", "CPU seconds"), (_row(*case) for case in SHIFTED))
    alarms = [
        (body, str(bool(shift)), str(sum(_diagnosed(body, shift, seed).gap for seed in range(seeds))))
        for body, shift in (("Hopper", {}), ("Hopper", NOISE), ("HalfCheetah", NOISE))
    ]
    print_table(("body", "noisy sensors", f"false alarms in {seeds} seeds"), alarms)
