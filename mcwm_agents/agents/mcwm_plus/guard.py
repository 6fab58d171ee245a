"""Tests on the first target steps whether the policy that was learned in the simulator misleads."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mcwm_agents.data.transitions import Transitions
from mcwm_agents.nn.normalisers import CONSTANT_BELOW
from mcwm_agents.sac.networks import Actor
from mcwm_agents.schema import NonNegative, Section
from mcwm_agents.streams import Streams
from mcwm_agents.world_models.base import Predictor
from mcwm_agents.world_models.ensemble import Gaussians

# In standard errors. Chance alone passes it in about 1 run of 700.
MIN_EVIDENCE = 3.0
# Draws of the policy that a state's usual prediction is averaged over.
DRAWS = 8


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


def action_agreement(
    model: Predictor, rows: Transitions, draw: Callable[[Tensor], Tensor], scale: Tensor
) -> float:
    """The covariance of an action's predicted effect with what then happened, in standard errors.

    It is positive if the model has the direction right, negative if it has it backward, and a standard normal
    if the action shows no effect within the step. `draw` gives the policy's random actions at some states.
    """
    usual = torch.stack([model.predict(rows.obs, draw(rows.obs)).next_obs for _ in range(DRAWS)]).mean(0)
    effect, change = model.predict(rows.obs, rows.action).next_obs - usual, rows.next_obs - rows.obs
    # Regress out what the state alone explains, which on Ant is most of the change.
    count, size = rows.obs.shape
    # Use powers up to the third, as long as there are four rows for each term.
    powers = [rows.obs.double() ** power for power in range(1, min(count // (4 * size), 3) + 1)]
    design = torch.cat([torch.ones_like(change[:, :1]).double(), *powers], dim=-1)
    inverse = torch.linalg.pinv(design)
    effect, change = (
        x - design @ (inverse @ x) for x in ((effect / scale).double(), (change / scale).double())
    )
    products = (effect * change).mean(-1)
    freedom = 1 - design.shape[1] / count
    return (products.sum() / products.norm()).nan_to_num(0.0).item() * freedom**0.5


def misleads(agreement: float, in_simulator: float, error_ratio: float, max_error_ratio: float) -> bool:
    """Return the verdict. A model that is wrong in its own simulator is no evidence about the target."""
    backward = agreement < -MIN_EVIDENCE and in_simulator > MIN_EVIDENCE
    too_high = not error_ratio <= max_error_ratio
    if max_error_ratio < 1:
        # Below 1, the model must do better than it does with unrelated actions.
        return backward or too_high
    return backward and (max_error_ratio == 1 or too_high)


class GuardConfig(Section):
    max_error_ratio: NonNegative = 1.0


class Guard:
    """Compares the effect of an action in the simulator's model with its effect in the first target rows."""

    state_keys = ("sim_agreement", "verdict", "has_adapted")

    def __init__(self, sim_model: Gaussians, streams: Streams) -> None:
        self._model, self._streams = sim_model, streams
        # The same measure on the simulator's own rows.
        self.sim_agreement = math.inf
        self.verdict: dict[str, Any] = {}
        # Once the policy has trained on a target, it is no longer the simulator's, and is not judged.
        self.has_adapted = False

    def agreement(self, rows: Transitions, actor: Actor) -> float:
        draw = partial(actor.act_in_env, generator=self._streams["guard"])
        return action_agreement(self._model, rows, draw, self._model.targets.scale[:-1])

    def judge(self, rows: Transitions, actor: Actor, config: GuardConfig) -> bool:
        """Whether the simulator misleads."""
        others = actor.act_in_env(rows.obs, self._streams["guard"])
        ratio = action_error_ratio(self._model, rows, others, self._model.targets.scale[:-1])
        agreement = self.agreement(rows, actor)
        verdict = misleads(agreement, self.sim_agreement, ratio, config.max_error_ratio)
        self.verdict = {"misleads": verdict, "agreement": agreement, "error_ratio": ratio}
        return verdict
