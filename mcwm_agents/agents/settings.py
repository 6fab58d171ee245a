"""An agent's settings as attributes. The config is their one source, and a change works or is refused."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from operator import attrgetter
from typing import Any, NoReturn, TypeVar

from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from mcwm_agents.agents.config import FIXED_OPTIONS, without_fixed_options
from mcwm_agents.errors import InputError
from mcwm_agents.memory import require_networks
from mcwm_agents.schema import Section, leaves, merge, parse

S = TypeVar("S", bound=Section)

# These can be assigned at any time: SB3's own attributes, and a few of ours.
ASSIGNABLE = {
    *("learning_rate", "buffer_size", "learning_starts", "batch_size", "tau", "gamma", "train_freq"),
    *("gradient_steps", "ent_coef", "target_entropy", "n_steps", "target_update_interval"),
    *("budget", "log_every", "violation_key", "validation", "restoration"),
}
# These shape the networks or give them their first values, so `load` cannot change them either.
BUILT_IN = (
    *("scaling", "calibrate", "policy_kwargs.*", "*hidden", "ensemble.members", "ensemble.*_log_variance"),
    *("encoder.features", "residual.backend", "residual.max_features", "residual.additions.frequencies"),
    "confidence.initial_error_scale",
)
# The residual candidate reads these at its first fit alone.
RESIDUAL_FIRST_FIT = ("residual.epochs", "residual.patience", "residual.threshold", "residual.additions.*")


def overridden(config: S, changes: Mapping[str, Any]) -> S:
    """What `changes` leaves out of a section keeps the value that it has in `config`."""
    return parse(type(config), merge(config.model_dump(), changes))


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def refuse_changes(old: Section, new: Section, patterns: Iterable[str], reason: str) -> None:
    before, patterns = dict(leaves(old.model_dump())), tuple(patterns)
    for name, value in leaves(new.model_dump()):
        if before.get(name, value) != value and matches(name, patterns):
            raise InputError(f"{name} cannot change from {before[name]!r} to {value!r}: {reason}")


class ReadOnly(dict):
    """A copy of a config section. It refuses edits, because they would not reach the config."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(
            "a section of an agent's settings cannot be edited in place: pass the change to `load`"
        )

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict]]:
        return dict, (dict(self),)


def _read_only(value: Any) -> Any:
    return ReadOnly({k: _read_only(item) for k, item in value.items()}) if isinstance(value, dict) else value


class Setting:
    """Reads and writes the value of this name in the agent's `config`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, agent: Any, owner: type | None = None) -> Any:
        if agent is None:
            return self
        value = getattr(agent.config, self.name)
        if self.name == "train_freq":
            count, unit = (value, "step") if isinstance(value, int) else value
            return TrainFreq(count, TrainFrequencyUnit(unit))
        return _read_only(value.model_dump()) if isinstance(value, Section) else value

    def __set__(self, agent: Any, value: Any) -> None:
        # SB3's constructor assigns its own defaults, before the agent has a config.
        if "config" not in vars(agent):
            return
        old, new = agent.config.model_copy(), overridden(agent.config, {self.name: value})
        if not agent._is_built:
            agent.config.assign(dict(new))
        elif new != old:
            if self.name not in ASSIGNABLE:
                raise InputError(f"{self.name} cannot be assigned: pass it to the constructor or to `load`")
            require_networks(new.model_dump(), *agent._sizes)
            agent.config.assign({self.name: getattr(new, self.name)})
            try:
                agent._settings_changed(old)
                if (old.validation is None) != (new.validation is None):
                    agent._target.find_validation()
            except InputError:
                agent.config.assign(dict(old))
                raise


class FixedOption(Setting):
    """An option of SB3's SAC that has only one value here."""

    def __get__(self, agent: Any, owner: type | None = None) -> Any:
        return self if agent is None else FIXED_OPTIONS[self.name]

    def __set__(self, agent: Any, value: Any) -> None:
        without_fixed_options({self.name: value})


class FixedInput:
    """An input that only the constructor and `load` can give."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, agent: Any, owner: type | None = None) -> Any:
        return self if agent is None else vars(agent)[self.name]

    def __set__(self, agent: Any, value: Any) -> None:
        if self.name in vars(agent):
            raise InputError(f"{self.name} cannot be assigned: pass it to the constructor or to `load`")
        vars(agent)[self.name] = value


class Input:
    """An attribute for an env or the rules. The value lies in `name` on the agent's component `holder`."""

    def __init__(self, holder: str, name: str) -> None:
        self._holder, self._name = attrgetter(holder), name

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, agent: Any, owner: type | None = None) -> Any:
        if agent is None:
            return self
        holder = self._holder(agent)
        return vars(agent).get(self.name) if holder is None else getattr(holder, self._name)

    def __set__(self, agent: Any, value: Any) -> None:
        if (holder := self._holder(agent)) is None:
            # A subclass without a `Simulator` may keep a simulator in its own way.
            vars(agent)[self.name] = value
            return
        before = getattr(holder, self._name)
        setattr(holder, self._name, value)
        if agent._is_built:
            try:
                agent._attach()
            except InputError:
                setattr(holder, self._name, before)
                agent._attach()
                raise
            agent._compare_targets(same_target=True)
