"""Writes the real training steps of a run or a saved agent as a Minari dataset."""

from pathlib import Path

from mcwm_agents.data.logs import minari_dataset, replays
from mcwm_agents.data.logs.sources import saved_agent
from mcwm_agents.errors import InputError


def export_minari(source: Path, name: str) -> str:
    """Returns what was written, in words."""
    if (file := saved_agent(source)) is None:
        raise InputError(f"{source} is neither a run's folder nor a model file")
    saved = replays.from_model(file)
    if saved.in_simulator or not (steps := len(saved.arrays["rewards"])):
        raise InputError(f"{source} holds no target steps")
    spaces, description = (saved.observation_space, saved.action_space), "The training steps of an MC-WM run."
    folder, episodes = minari_dataset.write(name, saved.arrays, *spaces, description=description)
    return f"Wrote {steps:,} steps in {episodes:,} episodes to {folder}."
