"""Turns components into plain tensors and numbers, and back, so that no class of ours is pickled with them.

A component has `state_dict` and `load_state_dict`, or names its changing attributes in a `saved` tuple.
"""

from typing import Any

from torch import nn


def snapshot(value: Any) -> Any:
    if hasattr(value, "saved"):
        return {name: snapshot(getattr(value, name)) for name in value.saved}
    if hasattr(value, "state_dict"):
        return value.state_dict()
    return value.detach() if isinstance(value, nn.Parameter) else value


def restore(component: Any, state: dict[str, Any]) -> None:
    for name in component.saved:
        value, stored = getattr(component, name), state.get(name)
        if value is None or stored is None:
            # The part is switched off now, or was off or unknown when it was saved.
            continue
        if hasattr(value, "saved"):
            restore(value, stored)
        elif hasattr(value, "load_state_dict"):
            value.load_state_dict(stored)
        elif isinstance(value, nn.Parameter):
            # In place, because an optimiser holds it.
            value.data.copy_(stored)
        else:
            setattr(component, name, stored)
