"""A trained policy across the levels of one shift, with the run's other shifts in place."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import stdev
from typing import Any

from matplotlib.figure import Figure

from mcwm_agents.errors import InputError, unknown
from mcwm_agents.interaction.envs import is_task_id
from mcwm_agents.schema import merge
from mcwm_agents.zoo.evaluation.finished_run import FinishedRun
from mcwm_agents.zoo.run.environments import make_target
from mcwm_agents.zoo.yaml_io import load_yaml
from mcwm_envs.shifts import BY_LIMB, SHIFTS, TORSO


def sweep(run: FinishedRun, name: str, texts: Sequence[str]) -> dict[str, Any]:
    """`name` is a shift, or `shift.part`. Without `texts`, the levels are the shift's usual ones."""
    config = run.config
    if not is_task_id(config.env):
        raise InputError(f"--sweep needs a task of the suite, and this run is on {config.env}")
    kind, _, part = name.partition(".")
    if kind not in SHIFTS:
        raise InputError(unknown("shift", kind, SHIFTS))
    if kind == "limb_vector" and not texts:
        raise InputError("limb_vector has no usual levels: give some, as in limb_vector.thigh [0,0,-0.3]")
    with make_target(config) as env:
        joints, preset = env.get_wrapper_attr("action_names"), env.get_wrapper_attr("preset")
    # A shift replaces the task's own of that name, so the parts that are not swept are spelt out.
    own = {**preset.target, **(config.env_kwargs.get("shift") or {})}
    if part and kind in own and not isinstance(own[kind], Mapping):
        # One number stood for every part, and the other parts keep it.
        parts = (TORSO, *joints) if kind in BY_LIMB else joints
        own = own | {kind: dict.fromkeys(parts, own[kind])}
    levels = [load_yaml(text, "--sweep") for text in texts] or list(SHIFTS[kind].levels) or [[], *joints]
    part = part.removesuffix("_joint")
    shifts = [merge(own, {kind: {part: level}}) if part else own | {kind: level} for level in levels]
    for shift in shifts:
        # Every level is checked before any is played.
        make_target(config, shift=shift).close()
    return {
        "shift": name,
        "levels": [
            {"level": level, **run.evaluate(shift=s)} for level, s in zip(levels, shifts, strict=True)
        ],
    }


def plot(result: Mapping[str, Any], title: str, path: Path) -> None:
    points = result["levels"]
    numeric = all(isinstance(point["level"], int | float) for point in points)
    points = sorted(points, key=lambda point: point["level"]) if numeric else points
    x = [point["level"] for point in points] if numeric else list(range(len(points)))

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, measure in zip(figure.subplots(1, 2), ("return", "violations"), strict=True):
        values = [[episode[measure] for episode in point["episodes"]] for point in points]
        spread = [stdev(row) for row in values] if len(values[0]) > 1 else None
        means = [point[f"{measure}_mean"] for point in points]
        axes.errorbar(x, means, spread, marker="o", capsize=3, linestyle="-" if numeric else "none")
        if numeric and min(x) > 0 and max(x) >= 10 * min(x):
            axes.set_xscale("log")
            axes.minorticks_off()
        axes.set_xticks(x, [level_text(point["level"]) for point in points], rotation=0 if numeric else 45)
        axes.set(xlabel=result["shift"], ylabel=f"{measure} an episode")
        axes.grid(alpha=0.3)
        if measure == "violations":
            top = max(axes.get_ylim()[1], 1)
            axes.set_ylim(-0.03 * top, top)
    count = len(points[0]["episodes"])
    summary = f"mean ± SD over {count} episodes" if count > 1 else "one episode"
    figure.suptitle(f"{title}: {summary}", parse_math=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def level_text(level: Any) -> str:
    if isinstance(level, list):
        return ", ".join(level) or "none"
    return f"{level:g}" if isinstance(level, float) else str(level)
