"""Writes a deterministic policy as ONNX, from the env's observations to the env's actions."""

import io
import json
import warnings
from pathlib import Path
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.data.observations import default_names, flat_dtype, parts
from mcwm_agents.data.units import StandardUnits
from mcwm_agents.errors import InputError, extra, one_line
from mcwm_agents.files import write_atomically
from mcwm_agents.sac.env_normalisation import EnvNormalisation
from mcwm_agents.zoo.evaluation.saved_policy import SavedPolicy

INPUT, OUTPUT, OPSET = "observation", "action", 17
# With an origin this many scales from 0, float32 would blur a coordinate by about 1e-5 of its spread.
LARGE_OFFSET = 100.0


class _EndToEnd(nn.Module):
    def __init__(self, saved: SavedPolicy) -> None:
        super().__init__()
        self.policy: Any = saved.model.policy
        self._is_ours, self._normaliser = isinstance(saved.model, EnsembleSAC), saved.normaliser
        space: Any = saved.model.action_space
        self._low, self._high = (
            torch.tensor(bound, dtype=torch.float32) for bound in (space.low, space.high)
        )

    def forward(self, obs: Tensor) -> Tensor:
        policy, low, high = self.policy, self._low, self._high
        action = policy.actor(obs, True) if self._is_ours else policy._predict(self._for_sb3(obs), True)
        action = action.reshape(-1, *low.shape)
        return (low + 0.5 * (action + 1) * (high - low) if policy.squash_output else action).clamp(low, high)

    def _for_sb3(self, obs: Tensor) -> Any:
        space: Any = self.policy.observation_space
        rows, scale = obs.flatten(1), EnvNormalisation()
        scale.follow(self._normaliser)
        normalised = rows
        if self._normaliser is not None and scale.statistics is not None:
            (mean, deviation), limit = scale.statistics, self._normaliser.clip_obs
            normalised = ((rows - mean) / deviation).clamp(-limit, limit).float()
        if not isinstance(space, spaces.Dict):
            return normalised.reshape(-1, *space.shape)
        keys, sizes = (
            getattr(self._normaliser, "norm_obs_keys", None) or (),
            list(map(spaces.flatdim, space.values())),
        )
        columns = zip(space.items(), normalised.split(sizes, 1), rows.split(sizes, 1), strict=True)
        return {
            key: (scaled if key in keys else raw).reshape(-1, *(part.shape or ()))
            for (key, part), scaled, raw in columns
        }


def export_onnx(saved: SavedPolicy, path: Path) -> str:
    """Returns the graph's input and output in words."""
    onnx, model = extra("onnx", "onnx"), saved.model
    space = model.observation_space
    if not isinstance(model, EnsembleSAC) and not all(
        isinstance(part, spaces.Box) for _, part in parts(space)
    ):
        raise InputError(
            f"{type(model).__name__} cannot be exported with a discrete part in its observations"
        )
    shape = space.shape if isinstance(space, spaces.Box) else (spaces.flatdim(space),)
    example, file = torch.zeros(2, *shape, dtype=_input_type(saved)), io.BytesIO()
    model.policy.set_training_mode(False)
    try:
        with warnings.catch_warnings(action="ignore"):
            # The tracing exporter, since the newer one takes many times as long and more packages.
            torch.onnx.export(
                _EndToEnd(saved).eval(),
                (example,),
                file,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=OPSET,
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_axes={name: {0: "batch"} for name in (INPUT, OUTPUT)},
            )
    except (RuntimeError, TypeError) as error:
        raise InputError(f"the policy cannot be exported: {one_line(error)}") from error
    graph = onnx.load_from_string(file.getvalue())
    obs_names, action_names = (
        model._target.names if isinstance(model, EnsembleSAC) else (default_names(space), [])
    )
    names = {"observation_names": obs_names, "action_names": action_names}
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in names.items() if value})
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, graph.SerializeToString())
    kind, sizes = str(example.dtype).removeprefix("torch."), (shape, model.action_space.shape or ())
    given, returned = (", ".join(map(str, ("batch", *size))) for size in sizes)
    return f"{INPUT}: {kind} [{given}], {OUTPUT}: float32 [{returned}]"


def _input_type(saved: SavedPolicy) -> torch.dtype:
    units = getattr(saved.model.policy, "units", None)
    if not isinstance(units, StandardUnits) or flat_dtype(saved.model.observation_space) == "float32":
        return torch.float32
    scale = units.scale[:-1]
    return torch.float64 if (units.origin.abs() > LARGE_OFFSET * scale)[scale > 0].any() else torch.float32
