"""`mcwm list`: what there is to choose from."""

import inspect
from collections.abc import Mapping
from pkgutil import resolve_name

import mcwm_envs
from mcwm_agents.registry import ALGORITHMS
from mcwm_agents.zoo.run.config import packaged_summary
from mcwm_envs import odrl
from mcwm_envs.constraints import CONSTRAINTS
from mcwm_envs.shifts import SHIFTS


def _odrl_parts(body: odrl.Body) -> str:
    parts = [*(f"kinematic-{part}" for part in body.kinematic), *(f"morph-{part}" for part in body.morph)]
    return f"{', '.join(parts)}, each {' or '.join(odrl.LEVELS)}"


def catalogue() -> str:
    sections: dict[str, Mapping[str, str]] = {
        "The paper's tasks (--env)": {
            task: inspect.getdoc(resolve_name(path)) or "" for task, path in mcwm_envs.TASKS.items()
        },
        "Bodies (--env), with their joints. A limb has its joint's name, or is the torso": {
            body: ", ".join(resolve_name(path).action_names) for body, path in mcwm_envs.BODIES.items()
        },
        "ODRL's tasks (--env MCWM/ODRL-Hopper-gravity-0.5-v5, MCWM/ODRL-Hopper-morph-foot-hard-v5)": {
            "every body": f"friction and gravity, each at {', '.join(map(str, odrl.FACTORS))}",
            **{name: _odrl_parts(body) for name, body in odrl.BODIES.items()},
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
