"""Lets runs take their simulator phase from a folder, if another run has trained the very same one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.agents.settings import matches
from mcwm_agents.interaction import traits, wrappers
from mcwm_agents.schema import leaves
from mcwm_agents.zoo.run import console, folders, records
from mcwm_agents.zoo.run.trainer import Trainer
from mcwm_envs.rules import TaskRules


def phase_name(trainer: Trainer, provenance: Mapping[str, Any]) -> str | None:
    """A digest of all that the run's simulator phase depends on, or None if it has none of its own."""
    model, config = trainer.model, trainer.config
    if (
        not isinstance(model, EnsembleSAC)
        or not model._simulator_phase
        or config.hyperparams.get("pretrained")
    ):
        return None
    assert model._simulator is not None
    simulator, rules, files = model._simulator.env, model._target.rules, provenance["files"]
    own_rules = getattr(trainer.envs.target.unwrapped, "rules", None)
    # Imagined steps are labelled by the target's rules. A user's can be told apart only by their env.
    judged_by = (
        repr(own_rules)
        if isinstance(own_rules, TaskRules)
        else [config.env, config.env_kwargs, files.get("env")] * bool(rules.violation or rules.terminated)
    )
    settings = {
        name: v for name, v in leaves(config.hyperparams) if not matches(name, model._target_settings)
    }
    facts = {
        "agent": [type(model).__module__, type(model).__name__, files.get("algorithm"), settings],
        "simulator": [
            config.sim_env,
            traits.of(simulator),
            wrappers.time_limit(simulator),
            files.get("sim_env"),
        ],
        "wrappers": [config.env_wrapper, config.frame_stack],
        "rules": judged_by,
        **{name: provenance[name] for name in ("results_version", "kernels", "device")},
        "mujoco": provenance["versions"]["mujoco"],
    }
    return f"{records.digest(facts)[:10]}-seed-{config.seed}"


@contextmanager
def sharing(trainer: Trainer, folder: Path | None, name: str | None) -> Iterator[None]:
    """Around `pretrain`. It waits while another run trains this phase, and then takes that over."""
    if folder is None or name is None:
        yield
        return
    model, file = trainer.model, folder / f"{name}.zip"
    assert isinstance(model, EnsembleSAC) and model._simulator_phase is not None
    with folders.locked_file(folder, name, wait=True):
        if file.exists() and not model.access["simulator"]:
            console.say(f"The simulator phase is taken from {file}.")
            model._simulator_phase.take_over(model, str(file))
        yield
        if not file.exists():
            trainer.save(file)
