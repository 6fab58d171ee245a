"""Judges from the first target steps whether what was learned in the simulator misleads."""

from torch import Tensor

from mcwm_agents.models.base import Predictor
from mcwm_agents.networks import CONSTANT_BELOW
from mcwm_agents.transitions import Transitions


def action_error_ratio(model: Predictor, rows: Transitions, other_actions: Tensor, scale: Tensor) -> float:
    """The model's error on `rows`, over its error when it is told of other actions than those taken.

    A simulator may be far off and still of use. The ratio is below 1 as long as it has the direction of an
    action's effect right, and above 1 if it has it backward. `other_actions` are second draws of the policy
    at the same states, and `scale` is the size of a usual change in each coordinate.
    """
    error, other_error = (
        ((model.predict(rows.obs, action).next_obs - rows.next_obs) / scale).square().mean().item()
        for action in (rows.action, other_actions)
    )
    return error / max(other_error, CONSTANT_BELOW**2)
