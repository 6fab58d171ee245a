"""Opens the file of one of SB3's own algorithms without running the pickles in it."""

from types import FunctionType
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import FloatSchedule

from mcwm_agents.errors import InputError
from mcwm_agents.saving import pickles
from mcwm_agents.saving.archive import Archive
from mcwm_agents.saving.values import NotData

# The constructor makes these from the settings.
FROM_SETTINGS = ("policy_kwargs", "replay_buffer_kwargs", "train_freq", "action_noise")


def without_code(file: Archive, fresh: BaseAlgorithm) -> dict[str, Any]:
    """SB3's `custom_objects` for every attribute. `fresh` is the same algorithm, newly built."""
    values, code = pickles.read_attributes(file.zip.read("data"))
    for name, content in code.items():
        values[name] = made = getattr(fresh, name, None)
        if name in FROM_SETTINGS or isinstance(made, type | FunctionType | FloatSchedule):
            continue
        try:
            # An object such as a replay buffer is filled with the saved one's data.
            saved = pickles.parse(content)
            if (
                not isinstance(saved, pickles.Call)
                or saved.path != f"{type(made).__module__}.{type(made).__name__}"
            ):
                raise NotData(name)
            vars(made).update(
                pickles.build({key: part for key, part in saved.state.items() if key != "device"})
            )
        except NotData:
            raise InputError(
                f"{file.name} holds code, as its {name}: pass --trusted if you trust it"
            ) from None
    return values | {name: getattr(fresh, name) for name in values.keys() & FROM_SETTINGS}
