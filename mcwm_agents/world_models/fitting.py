"""Supervised training with early stopping, shared by the ensembles and the small heads."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from mcwm_agents.errors import TrainingError
from mcwm_agents.nn.graphs import Step
from mcwm_agents.nn.optimiser import Adam
from mcwm_agents.schema import Count, NonNegative, Positive, Rows, Section
from mcwm_agents.streams import to_device

EpochTracker = Callable[[range], Iterable[int]]


class FitConfig(Section):
    """Supervised training with early stopping, at the first fit and at each refit."""

    learning_rate: Positive = 1e-3
    weight_decay: NonNegative = 1e-4
    batch_size: Rows = 256
    epochs: Count = 100
    patience: Count = 20
    refit_epochs: Count = 20
    refit_patience: Count = 3


def fit_with_early_stopping(
    network: nn.Module,
    epoch_rows: Callable[[], Tensor],
    loss: Callable[[Tensor], Tensor],
    holdout_error: Callable[[], Tensor],
    config: FitConfig,
    first: bool,
    track: EpochTracker = iter,
) -> None:
    """Descend `loss` over minibatches of `epoch_rows()`, until no member's `holdout_error` still falls.

    Each member keeps the weights of its own best epoch. Members lie on the first axis of every parameter
    and of the errors, and row numbers on the last axis of `epoch_rows()`.
    """
    epochs, patience = (
        (config.epochs, config.patience) if first else (config.refit_epochs, config.refit_patience)
    )
    parameters = list(network.parameters())
    optimiser = Adam(parameters, config.learning_rate, config.weight_decay)
    step = Step(lambda batch: optimiser.minimise(loss(batch)))
    best_weights = [parameter.detach().clone() for parameter in parameters]
    best_errors, best_epochs = np.full(len(parameters[0]), np.inf), np.full(len(parameters[0]), -1)
    for epoch in track(range(epochs)):
        for batch in to_device(epoch_rows(), parameters[0].device).split(config.batch_size, dim=-1):
            step(batch)
        with torch.no_grad():
            errors = holdout_error().reshape(-1).cpu().numpy()
            for member in np.flatnonzero(errors < best_errors):
                best_errors[member], best_epochs[member] = errors[member], epoch
                torch._foreach_copy_([best[member] for best in best_weights], [p[member] for p in parameters])
        if epoch - best_epochs.max() >= patience:
            break
    if not np.isfinite(best_errors).all():
        raise TrainingError("a world model's holdout error is not finite: its fit diverged")
    torch._foreach_copy_([parameter.data for parameter in parameters], best_weights)


def fit_head(
    network: nn.Module,
    row_loss: Callable[[Tensor, Tensor], Tensor],
    train: tuple[Tensor, Tensor, Tensor],
    holdout: tuple[Tensor, Tensor, Tensor],
    config: FitConfig,
    generator: torch.Generator,
    first: bool,
) -> None:
    """Fit a one-member network to (inputs, targets, row weights)."""

    def weighted(inputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        return (weights * row_loss(network(inputs).squeeze(0), targets)).sum() / weights.sum()

    fit_with_early_stopping(
        network,
        lambda: torch.randperm(len(train[0]), generator=generator),
        lambda batch: weighted(*(column.index_select(0, batch) for column in train)),
        lambda: weighted(*holdout),
        config,
        first,
    )
