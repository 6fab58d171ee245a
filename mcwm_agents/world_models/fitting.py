"""Supervised training with early stopping, shared by the ensembles and the small heads."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from mcwm_agents.errors import TrainingError
from mcwm_agents.nn.optimiser import Adam, copy_weights
from mcwm_agents.schema import Count, NonNegative, Positive, Rows, Section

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
    """Descend `loss` over minibatches of `epoch_rows()`, and keep the epoch of least `holdout_error`.

    Row numbers lie on the last axis; leading axes, such as ensemble members, pass through.
    """
    epochs, patience = (
        (config.epochs, config.patience) if first else (config.refit_epochs, config.refit_patience)
    )
    optimiser = Adam(network.parameters(), config.learning_rate, config.weight_decay)
    best_error, best_epoch, best_weights = math.inf, -1, None
    for epoch in track(range(epochs)):
        for batch in epoch_rows().split(config.batch_size, dim=-1):
            optimiser.minimise(loss(batch))
        with torch.no_grad():
            error = holdout_error().item()
        if error < best_error:
            best_error, best_epoch, best_weights = error, epoch, copy_weights(network)
        elif epoch - best_epoch >= patience:
            break
    if best_weights is None:
        raise TrainingError("a world model's holdout error is not finite: its fit diverged")
    network.load_state_dict(best_weights)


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
        lambda: torch.randperm(len(train[0]), generator=generator).to(train[0].device),
        lambda batch: weighted(*(column.index_select(0, batch) for column in train)),
        lambda: weighted(*holdout),
        config,
        first,
    )
