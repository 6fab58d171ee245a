"""`mcwm list`: what there is to choose from."""

import inspect
from collections.abc import Mapping
from pkgutil import resolve_name

import mcwm_envs
from mcwm_agents.registry import ALGORITHMS
from mcwm_agents.zoo.run.config import packaged_summary
from mcwm_envs.constraints import CONSTRAINTS
from mcwm_envs.shifts import SHIFTS


def catalogue() -> str:
    sections: dict[str, Mapping[str, str]] = {
        "The paper's tasks (--env)": {
            task: inspect.getdoc(resolve_name(path)) or "" for task, path in mcwm_envs.TASKS.items()
        },
        "Bodies (--env), with their joints. A limb has its joint's name, or is the torso": {
            body: ", ".join(resolve_name(path).action_names) for body, path in mcwm_envs.BODIES.items()
        },
        "Shifts (--env-kwargs shift.mass:1.5 shift.joint_range.foot:0.5)": {
            name: kind.meaning for name, kind in SHIFTS.items()
        },
        "Constraints (--env-kwargs constraints.speed:safety_gymnasium)": CONSTRAINTS,
        "Algorithms (--algo)": {algo: packaged_summary(algo) for algo in ALGORITHMS},
    }
    blocks = []
    for title, rows in sections.items():
        width = max(map(len, rows))
        blocks.append("\n".join([title, *(f"  {name:<{width}}  {text}" for name, text in rows.items())]))
    return "\n\n".join(blocks)
