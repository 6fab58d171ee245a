"""What a model file holds. All of it is data, so reading one runs no code."""

from dataclasses import dataclass, field
from typing import Any, Self

from torch import Tensor

from mcwm_agents.errors import InputError
from mcwm_agents.saving import archive
from mcwm_agents.saving.state import require_keys
from mcwm_agents.saving.values import NotData, pack, unpack

WEIGHTS = "policy.pth"
IN_MANIFEST = ("agent", "config", "left_out")
IN_STATE = ("components", "arguments", "loop", "user_values", "user_components")
# SB3's counters and recent episodes: each key in the file, with its attribute.
LOOP = {
    "timesteps": "num_timesteps",
    "total_timesteps": "_total_timesteps",
    "timesteps_at_start": "_num_timesteps_at_start",
    "progress_remaining": "_current_progress_remaining",
    "episodes": "_episode_num",
    "updates": "_n_updates",
    "last_obs": "_last_obs",
    "recent_episodes": "ep_info_buffer",
    "recent_successes": "ep_success_buffer",
}
# Every attribute that SB3 gives an off-policy algorithm. An agent's other attributes may be the user's.
SB3_ATTRIBUTES = {
    *LOOP.values(),
    *("policy", "policy_class", "device", "env", "n_envs", "observation_space", "action_space", "seed"),
    *("verbose", "tensorboard_log", "action_noise", "start_time", "lr_schedule", "_stats_window_size"),
    *("use_sde", "sde_sample_freq", "use_sde_at_warmup", "n_steps", "optimize_memory_usage"),
    *("replay_buffer", "replay_buffer_class", "replay_buffer_kwargs", "_logger", "_custom_logger"),
    *("_last_episode_starts", "_last_original_obs", "_vec_normalize_env"),
}


@dataclass
class ModelFile:
    agent: str
    config: dict[str, Any]
    # The names of the user's own code that the agent had, such as "rules". The file does not hold it.
    left_out: list[str]
    weights: dict[str, Tensor]
    components: dict[str, Any]
    # The spaces, the seeds and the constructor's other arguments.
    arguments: dict[str, Any]
    loop: dict[str, Any]
    # What a user or a subclass added to the agent: plain values, and the states of components.
    user_values: dict[str, Any]
    user_components: dict[str, Any]
    # Format 1 alone has these: the user's own code, by name, still pickled.
    pickles: dict[str, bytes] = field(default_factory=dict)

    def write(self, location: archive.Location) -> None:
        try:
            state = pack({name: getattr(self, name) for name in IN_STATE})
        except NotData as error:
            raise InputError(
                f"the agent cannot be saved: its state holds {error}, which is not data"
            ) from error
        manifest = {name: getattr(self, name) for name in IN_MANIFEST}
        archive.write(location, manifest, {WEIGHTS: self.weights, archive.STATE: state})

    @classmethod
    def read(cls, file: archive.Archive) -> Self:
        state = unpack(file.tensors(archive.STATE))
        require_keys(IN_STATE, state, "state")
        require_keys(LOOP, state["loop"], "loop")
        if missing := {"observation_space", "action_space", "seed", "root_seed"} - state["arguments"].keys():
            raise KeyError(min(missing))
        return cls(
            weights=file.tensors(WEIGHTS), **{name: file.manifest[name] for name in IN_MANIFEST}, **state
        )
