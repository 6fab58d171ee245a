"""Changing the settings of an agent that exists: each change takes effect, or is refused."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NoReturn, TypeVar

from mcwm_agents.errors import InputError
from mcwm_agents.schema import Section, leaves, merge, parse

S = TypeVar("S", bound=Section)

# These can be assigned at any time: SB3's own attributes, and those of ours that no component has copied.
ASSIGNABLE = {
    *("learning_rate", "buffer_size", "learning_starts", "batch_size", "tau", "gamma", "train_freq"),
    *("gradient_steps", "ent_coef", "target_entropy"),
    *("budget", "log_every", "violation_key", "validation", "restoration"),
}
# These shape the networks or give them their first values, so `load` cannot change them either.
BUILT_IN = (
    *("scaling", "policy_kwargs.*", "*hidden", "ensemble.members", "ensemble.*_log_variance"),
    *("residual.backend", "residual.max_features", "residual.additions.frequencies"),
    "confidence.initial_error_scale",
)
# The residual candidate reads these at its first fit alone.
RESIDUAL_FIRST_FIT = ("residual.epochs", "residual.patience", "residual.threshold", "residual.additions.*")


def overridden(config: S, changes: Mapping[str, Any]) -> S:
    """What `changes` leaves out of a section keeps the value that it has in `config`."""
    return parse(type(config), merge(config.model_dump(), changes))


def refuse_changes(old: Section, new: Section, patterns: Iterable[str], reason: str) -> None:
    before, patterns = dict(leaves(old.model_dump())), tuple(patterns)
    for name, value in leaves(new.model_dump()):
        if before.get(name, value) != value and any(fnmatchcase(name, pattern) for pattern in patterns):
            raise InputError(f"{name} cannot change from {before[name]!r} to {value!r}: {reason}")


class ReadOnly(dict):
    """A section as an agent's attribute. An edit in place would reach no component."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(
            "a section of an agent's settings cannot be edited in place: pass the change to `load`"
        )

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict]]:
        return dict, (dict(self),)


def as_attributes(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: ReadOnly(as_attributes(v)) if isinstance(v, dict) else v for name, v in values.items()}
