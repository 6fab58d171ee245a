"""Builds the candidates that an agent routes among."""

from collections.abc import Mapping, Sequence
from typing import Literal

from torch import nn

from mcwm_agents.data.units import Units
from mcwm_agents.errors import InputError
from mcwm_agents.schema import Section
from mcwm_agents.world_models.base import Candidate, CandidateFactory, ModelSpec, Predictor
from mcwm_agents.world_models.ensemble import Ensemble, EnsembleConfig
from mcwm_agents.world_models.external import ExternalCandidate
from mcwm_agents.world_models.residual.config import ResidualConfig
from mcwm_agents.world_models.residual.model import DenseResidual, SparseResidual
from mcwm_agents.world_models.router import Router
from mcwm_agents.world_models.splits import RefitConfig, SplitConfig
from mcwm_agents.world_models.termination import TerminationHeadConfig

EQUATIONS_HEADER = """\
# The sparse part of the residual world model, as Python, in the environment's units:
#     next value of x = the simulator model's prediction + delta_x + a small network's remainder
# Largest terms come first. They describe this fit, and are not laws that other seeds will share.
# {status}
"""


class DirectModelConfig(Section):
    """
    :param termination: whether a learned head or the task's rule ends an imagined step. None ends none.
    :param split: the shares of the initial rows that are held out for early stopping and for calibration.
    :param ensemble: the size and the training of the probabilistic ensembles.
    :param termination_head: the classifier that learns terminations.
    :param refit: how often the deployed model is refitted, and on how many rows.
    """

    termination: Literal["learned", "rule"] | None = "learned"
    split: SplitConfig = SplitConfig()
    ensemble: EnsembleConfig = EnsembleConfig()
    termination_head: TerminationHeadConfig = TerminationHeadConfig()
    refit: RefitConfig = RefitConfig()


class RoutingConfig(Section):
    """
    :param route: "auto", or a candidate's name to force its deployment. All are fitted either way.
    :param residual: the correction that is added to the simulator's model.
    :param candidates: factories of further world models to route among, by name.
    """

    route: str = "auto"
    residual: ResidualConfig = ResidualConfig()


def paper_ensemble(name: str, config: EnsembleConfig, spec: ModelSpec) -> Ensemble:
    return Ensemble(*spec.sizes, config, spec.streams[f"{name} model"], spec.dtype).to(spec.device)


def routed_candidates(
    sim_model: Predictor,
    config: ResidualConfig,
    ensembles: Mapping[str, Candidate],
    factories: Mapping[str, CandidateFactory] | None,
    spec: ModelSpec,
) -> dict[str, Candidate]:
    """The residual on `sim_model`, then `ensembles`, then the user's. An earlier one wins a tie."""
    kind = SparseResidual if config.backend == "sparse" else DenseResidual
    residual = kind(sim_model, *spec.sizes, config, spec.streams["residual model"], spec.units.scaled)
    candidates: dict[str, Candidate] = {"residual": residual.to(spec.device), **ensembles}
    for name, factory in (factories or {}).items():
        if name in ("auto", *candidates) or not name.isidentifier():
            raise InputError(f"a candidate cannot be named {name!r}: choose a new Python identifier")
        model = factory(*spec.sizes, spec.streams[f"candidate {name}"]) if callable(factory) else None
        if not (isinstance(model, nn.Module) and all(hasattr(model, m) for m in ("fit", "refit", "predict"))):
            raise InputError(f"candidate {name!r} must make an nn.Module with fit, refit and predict")
        candidates[name] = ExternalCandidate(model.to(spec.device), spec.units)
    return candidates


def residual_equations(
    router: Router, units: Units, names: Sequence[Sequence[str]], last_fit: str, idle: str = "as first fitted"
) -> str:
    """`last_fit` says when a deployed residual was fitted, and `idle` how one stands that is not deployed."""
    if not isinstance(residual := router.candidates["residual"], SparseResidual):
        raise InputError("the dense back end has no equations")
    if not router.selected:
        raise InputError("there are no equations until the models are fitted")
    if router.selected == "residual":
        status = f"This model is deployed, and was last fitted {last_fit}."
    else:
        status = f"The {router.selected} model is deployed, so this one stands {idle}."
    return "\n".join(
        [EQUATIONS_HEADER.format(status=status), *residual.equations(names[0], names[1], units), ""]
    )
