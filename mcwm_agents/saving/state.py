"""Turns components into plain tensors and numbers, and restores them strictly.

A component lists the attributes that change in `state_keys`, or has `state_dict` and `load_state_dict` as
torch's modules do. A dict of components is a component too. The keys are part of the file format.
A key that older files lack has its value for them in the component's `state_defaults`.
"""

from collections.abc import Collection, Mapping
from typing import Any

from torch import nn

from mcwm_agents.errors import InputError, one_line


def is_component(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(is_component, value.values()))
    return not isinstance(value, type) and (hasattr(value, "state_keys") or hasattr(value, "state_dict"))


def snapshot(value: Any) -> Any:
    if hasattr(value, "state_keys"):
        return {key: snapshot(getattr(value, key)) for key in value.state_keys}
    if hasattr(value, "state_dict"):
        return value.state_dict()
    if is_component(value):
        return {key: snapshot(part) for key, part in value.items()}
    return value.detach() if isinstance(value, nn.Parameter) else value


def restore(component: Any, state: Any, name: str = "state") -> None:
    """Refuses a missing or unknown key. None stands for a component that is, or was, switched off."""
    if component is None or state is None:
        return
    if isinstance(component, dict):
        require_keys(component, state, name)
        for key, part in component.items():
            restore(part, state[key], f"{name}.{key}")
    elif hasattr(component, "load_state_dict"):
        try:
            component.load_state_dict(state)
        except InputError:
            raise
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"the saved {name} does not fit: {one_line(repr(error), 300)}") from error
    else:
        restore_keys(component, state, name)


def restore_keys(component: Any, state: Mapping[str, Any], name: str) -> None:
    state = {**getattr(component, "state_defaults", {}), **state}
    require_keys(component.state_keys, state, name)
    for key in component.state_keys:
        restore_attribute(component, key, state[key], f"{name}.{key}")


def restore_attribute(owner: Any, key: str, state: Any, name: str) -> None:
    value = getattr(owner, key)
    if is_component(value):
        restore(value, state, name)
    elif isinstance(value, nn.Parameter):
        # In place, because an optimiser holds it.
        value.data.copy_(state)
    else:
        setattr(owner, key, state)


def require_keys(keys: Collection[str], state: Mapping[str, Any], name: str) -> None:
    if missing := [key for key in keys if key not in state]:
        raise InputError(f"the saved {name} has no {missing[0]!r}, so it cannot be restored")
    if unknown := [key for key in state if key not in keys]:
        raise InputError(f"the saved {name} has {unknown[0]!r}, which this agent has no place for")
