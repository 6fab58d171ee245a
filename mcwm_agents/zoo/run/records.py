"""The files of a run folder, and its summary."""

import csv
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mcwm_agents.errors import InputError, check_format
from mcwm_agents.files import write_atomically
from mcwm_agents.zoo.run.config import RunConfig
from mcwm_agents.zoo.yaml_io import read_yaml

FORMAT_VERSION = 1
CONFIG = "config.yml"
MODEL = "model.zip"
PRETRAINED = "pretrained.zip"
CHECKPOINT = "checkpoint.zip"
UNFINISHED_MODEL = "unfinished.zip"
METRICS = "metrics.csv"
EQUATIONS = "equations.txt"
SUMMARY = "summary.json"

# Joins the two values in the provenance of a run that was resumed under something else.
THEN = " then "
# These differ between two runs that are otherwise the same.
UNSEALED = ("timing", "peak_memory_mb", "checksum")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def checksum(summary: Mapping[str, Any]) -> str:
    """Hash a summary, so that an edit or a damaged copy shows. This does not protect against forgery."""
    return digest({name: value for name, value in summary.items() if name not in UNSEALED})


def config_checksum(config: Mapping[str, Any]) -> str:
    """Hash a config, apart from how often the run was saved, which cannot change its result."""
    return digest({name: value for name, value in config.items() if name != "checkpoint_seconds"})


def _curves_checksum(path: Path) -> str:
    """Hash the logged curves, so that two runs can be compared from their summaries alone."""
    rows = csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    return digest(
        [{name: value for name, value in row.items() if not name.startswith("time/")} for row in rows]
    )


def write_summary(
    folder: Path, config: RunConfig, test: dict[str, Any], facts: dict[str, Any]
) -> dict[str, Any]:
    summary = {
        "format_version": FORMAT_VERSION,
        "algo": config.algo,
        "env": config.env,
        "seed": config.seed,
        "test": test,
        **facts,
        "config_checksum": config_checksum(read_yaml(folder / CONFIG)),
        "curves_checksum": _curves_checksum(folder / METRICS),
    }
    summary["checksum"] = checksum(summary)
    write_atomically(folder / SUMMARY, json.dumps(summary, indent=2) + "\n")
    return summary


def read_summary(path: Path) -> dict[str, Any]:
    try:
        summary = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if not isinstance(summary, dict):
        raise InputError(f"{path} is not a run's summary")
    check_format(summary.get("format_version"), FORMAT_VERSION, str(path))
    return summary
