"""Migrates a file in the layout of format 1: SB3's zip, with an agent's attribute names as its keys.

Where a key is given a default here, it is the value that keeps the old agent's behaviour.
"""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import torch

from mcwm_agents.saving import AS_IN_FORMAT_1, pickles
from mcwm_agents.saving.archive import Archive
from mcwm_agents.saving.model_file import LOOP, SB3_ATTRIBUTES, WEIGHTS, ModelFile
from mcwm_agents.saving.values import NotData

STATE = "training_state.pt"
POLICIES = ("mcwm_agents.policy.EnsembleSACPolicy", "mcwm_agents.policy.NormalisedPolicy")
ARGUMENTS = (
    *("observation_space", "action_space", "seed", "_root_seed", "verbose", "tensorboard_log"),
    *("_stats_window_size", "action_noise", "sim_env"),
)
PROGRESS = {"steps": 0, "horizon": 1, "logged_rows": 0, "other_domain_steps": 0, "earlier_rows": 0}
PROGRESS |= {"untrained_steps": 0, "owes_after_step": False, "owes_validation": False}
COST_CHECK = {"positive_steps": 0, "indicator": True, "settled": False}
# These are known and are of no use now.
DROPPED = ("rules", "candidates", "_stored_timesteps", "_has_time_limit")
DROPPED_STATE = ("_env_is_simulator", "_shapes", "_target_steps")


def migrate(file: Archive, settings: Collection[str]) -> ModelFile:
    """`settings` are the names in the agent's config."""
    values, code = pickles.read_attributes(file.zip.read("data"))
    state, agent = file.tensors(STATE), file.manifest["agent"]
    # SB3 derives this from the learning rate.
    code.pop("lr_schedule", None)
    policy = code.pop("policy_class")
    with suppress(NotData):
        policy = b"" if getattr(pickles.parse(policy), "path", "") in POLICIES else policy

    config = AS_IN_FORMAT_1 | {name: values.pop(name) for name in settings if name in values}
    arguments = {name.lstrip("_"): values.pop(name) for name in ARGUMENTS if name in values}
    loop = {key: values.pop(name, None) for key, name in LOOP.items()}
    components = _shared(values, state, loop) | OWN_COMPONENTS[agent](values, state)
    return ModelFile(
        agent=agent,
        config=config,
        left_out=[],
        weights=file.tensors(WEIGHTS),
        components=components,
        arguments=arguments,
        loop=loop,
        user_values={
            name: value for name, value in values.items() if name not in {*SB3_ATTRIBUTES, *DROPPED}
        },
        user_components={name: part for name, part in state.items() if name not in DROPPED_STATE},
        pickles=code | ({"policy": policy} if policy else {}),
    )


def protocol_state(state: Mapping[str, Any], longest_episode: int = 0) -> dict[str, Any]:
    """The components that SB3's own algorithms have in a run too."""
    validator = {
        "curve": [],
        "actors": {},
        "steps": 0,
        "restored_from": 0,
        "trusted_from": 0,
        "first_step": 0,
    }
    validator |= {"round_steps": 0, "paced_from": (), "cuts_episodes": False}
    violations = {"length": 0, "longest": longest_episode, "cost_check": COST_CHECK}
    return {
        "timer": state["phases"],
        "validator": validator | (state["validator"] or {}),
        "violations": violations | state["violations"],
        "simulator": state.get("simulator"),
    }


def _shared(values: dict[str, Any], state: dict[str, Any], loop: Mapping[str, Any]) -> dict[str, Any]:
    longest = max((int(episode["l"]) for episode in loop["recent_episodes"] or ()), default=0)
    learner = state.pop("_learner")
    learner["reward_scale"]["variance"] = torch.tensor(
        learner["reward_scale"]["variance"], dtype=torch.float64
    )
    sim_steps = values.pop("_simulator_steps", 0) or state.pop("_simulator_steps", 0)
    return protocol_state({n: state.pop(f"_{n}") for n in ("phases", "validator", "violations")}, longest) | {
        "streams": state.pop("_streams"),
        "progress": {key: values.pop(f"_{key}", default) for key, default in PROGRESS.items()},
        "target": {"traits": values.pop("_traits", {}), "names": values.pop("_names", ([], []))},
        "replay_buffer": state.pop("replay_buffer"),
        "simulator": {"steps": sim_steps, "replay": state.pop("_sim_replay", None)},
        "learner": learner,
        "simulator_phase": None,
    }


def _router(world: Mapping[str, Any], splitter: Mapping[str, Any]) -> dict[str, Any]:
    candidates = {name: world[name] for name in ("residual", "tuned", "direct") if name in world}
    candidates |= {name: {} for name in world.get("risks", {}) if name not in candidates}
    for key, tensor in world.get("others", {}).items():
        name, _, rest = key.removeprefix("_").partition(".")
        candidates.setdefault(name, {})[rest] = tensor
    return {
        "candidates": candidates,
        "splitter": splitter,
        "selected": world["selected"],
        "scale": world.get("scale", torch.ones_like(world["direct"]["targets.scale"])),
        "risks": world.get("risks", {}),
        "rounds": world.get("rounds", []),
    }


def _darc(values: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    return {"classifier": {"inputs": None} | state.pop("_classifier")}


def _mbpo(values: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    world = state.pop("_world")
    return {
        "rollouts": {
            "router": _router(world, {"initial_holdout": world["initial_holdout"]}),
            "termination": world["termination"],
            "imagination": state.pop("_imagination"),
            "fitted_at": values.pop("_fitted_at", 0),
            "rollout_due": values.pop("_rollout_due", True),
        }
    }


def _mcwm(values: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    world = state["_world"]
    return _mbpo(values, state) | {
        "sim_model": world["simulator"],
        "confidence": state.pop("_confidence"),
        "fit": {
            "rmse_ratio": world["rmse_ratio"],
            "residual_rmse": world["residual_rmse"],
            "replay_weights": values.pop("_weight_summary"),
            "from_sim_data": values.pop("_sim_is_logged"),
            "has_sim_model": values.pop("_keeps_simulator_model", False),
        },
    }


def _mcwm_plus(values: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    world, fitted_rows, finished = (
        state.pop("_world"),
        values.pop("_fitted_rows", 0),
        state.pop("_pretrained"),
    )
    return {
        "simulator_phase": {
            "finished": finished,
            "learning": finished or fitted_rows > 0,
            "episodes": state.pop("_sim_episodes"),
            "cost_check": state.pop("_sim_cost_check", COST_CHECK),
        },
        "sim_model": world["simulator"],
        "termination": world["termination"],
        "world_model": {
            "router": _router(world, {}),
            "imagination": state.pop("_imagination"),
            "fitted_rows": fitted_rows,
        },
        "slow_reward": state.pop("_slow_reward"),
        "guard": {
            "sim_agreement": state.pop("_sim_agreement", math.inf),
            "verdict": state.pop("_verdict"),
            "has_adapted": values.pop("_has_adapted", False),
        },
        "violation_cost": {"follows_each_step": False} | state.pop("_cost"),
    }


OWN_COMPONENTS = {
    "EnsembleSAC": lambda values, state: {},
    "DARC": _darc,
    "MBPO": _mbpo,
    "MCWM": _mcwm,
    "MCWMPlus": _mcwm_plus,
}
