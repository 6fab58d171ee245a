"""Run records with chosen figures, for timing and testing the report without training."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mcwm_agents.agents.mcwm import MCWMConfig
from mcwm_agents.schema import merge
from mcwm_agents.zoo.run import records
from mcwm_agents.zoo.run.config import RunConfig
from mcwm_agents.zoo.study.manifest import Cell, Group, Manifest
from mcwm_agents.zoo.yaml_io import dump_yaml

STEPS = 50_000
SETTINGS = MCWMConfig().model_dump(mode="json")


def manifest(
    methods: Mapping[str, Mapping[str, Any]], tasks: Sequence[str], seeds: Sequence[int], **fields: Any
) -> Manifest:
    """`methods` gives each one's settings."""
    groups = []
    for number, task in enumerate(tasks):
        for method, settings in methods.items():
            config = RunConfig(
                algo="mcwm", env=f"Env{number}-v0", n_timesteps=STEPS, hyperparams=merge(SETTINGS, settings)
            )
            groups.append(Group.of(method, task, config))
    defaults: dict[str, Any] = {"name": "made-up", "title": "Made up", "references": [next(iter(methods))]}
    return Manifest(seeds=list(seeds), groups=groups, **defaults | fields)


def facts(mean: float, violations: float | None = 1.0, **changes: Any) -> dict[str, Any]:
    """A summary whose test has that mean return and those violations."""
    episodes = [
        {
            "seed": 20_000 + k,
            "return": mean + (-1) ** k,
            "violations": violations,
            "length": 900 + 200 * (k % 2),
        }
        for k in range(20)
    ]
    means = {"return_mean": mean, "violations_mean": violations, "length_mean": 1_000}
    curve = [means | {"return_mean": mean * k / 8, "target_access": 10_000 * (k + 1)} for k in range(1, 9)]
    summary = {
        "test": means | {"episodes": episodes},
        "access": {
            "target_train": STEPS,
            "target_validation": 40_000,
            "target_test": 20_000,
            "simulator": 50_000,
        },
        "route": {"selected": "direct", "direct_risk": 0.1, "residual_risk": 0.2, "rmse_ratio": 2.0},
        "validation": curve,
        "residual": {"backend": "sparse", "state_parameters": 9, "support": [f"x{k}" for k in range(200)]},
        "trust": {"rejection_rate": 0.1, "replay_weights": {"mean": 0.5, "min": 0.1, "max": 0.9}},
        "provenance": {
            "results_version": {"agent": 1, "task": 1},
            "code_fingerprint": "made-up",
            "versions": {"mujoco": "4.2.0", "gymnasium": "1.4.0"},
        },
    }
    return merge(summary, changes)


def write(out: Path, study: Manifest, outcome: Callable[[Cell], dict[str, Any] | None]) -> None:
    """A cell whose outcome is None is left missing."""
    study.store(out)
    texts = {group.folder: dump_yaml(group.config | {"seed": 0}) for group in study.groups}
    for cell in study.cells():
        if (found := outcome(cell)) is not None:
            config = cell.group.config | {"seed": cell.seed}
            names = {"format_version": records.FORMAT_VERSION} | {
                name: config[name] for name in ("algo", "env", "seed")
            }
            summary = names | found | {"config_checksum": records.config_checksum(config)}
            folder = out / cell.folder
            folder.mkdir(parents=True, exist_ok=True)
            text = texts[cell.group.folder].replace("\nseed: 0\n", f"\nseed: {cell.seed}\n")
            (folder / records.CONFIG).write_text(text, encoding="utf-8")
            sealed = summary | {"checksum": records.checksum(summary)}
            (folder / records.SUMMARY).write_text(json.dumps(sealed, indent=2), encoding="utf-8")
