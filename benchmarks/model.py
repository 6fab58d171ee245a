"""One gradient step of each world model's ensemble, timed over a refit."""

from functools import partial

import gymnasium as gym
import numpy as np
import torch

from benchmarks.measure import print_table, race, ratio
from benchmarks.paths import LIMIT, Work, hidden_product, our_paths, pass_flop
from benchmarks.update import ENV
from mcwm_agents.data.units import Units
from mcwm_agents.interaction.episodes import collect_random
from mcwm_agents.nn import graphs
from mcwm_agents.nn.precision import Precision
from mcwm_agents.streams import Streams
from mcwm_agents.timing import PhaseTimer
from mcwm_agents.world_models.base import ModelSpec
from mcwm_agents.world_models.candidates import paper_ensemble
from mcwm_agents.world_models.ensemble import Ensemble, EnsembleConfig
from mcwm_agents.world_models.splits import Split
from mcwm_agents.world_models.stepped import SteppedEnsemble, SteppedEnsembleConfig

BATCH, BATCHES = 256, 20


def _ensemble(algo: str, split: Split, epochs: int, precision: Precision) -> Ensemble | SteppedEnsemble:
    (_, obs_size), (_, action_size) = split.rows.obs.shape, split.rows.action.shape
    units, dtype = Units(obs_size, -np.ones(action_size), np.ones(action_size)), getattr(torch, precision)
    spec = ModelSpec(obs_size, action_size, units, Streams(0), PhaseTimer(), split.rows.obs.device, dtype)
    model = (
        paper_ensemble("direct", EnsembleConfig(refit_epochs=epochs, refit_patience=epochs), spec)
        if algo == "mcwm"
        else SteppedEnsemble("direct", SteppedEnsembleConfig(refit_steps=epochs * BATCHES), spec)
    )
    model.fit_scales(split.train)
    return model


def _compare(algo: str, split: Split, device: torch.device) -> None:
    # Each refit captures its own graph, so on a GPU it has a real refit's length.
    epochs = 1 if device.type == "cpu" else 12

    def refit(precision: Precision) -> Work:
        return partial(_ensemble(algo, split, epochs, precision).refit, split)

    contenders, net = our_paths(refit, device), _ensemble(algo, split, epochs, "float32").net
    flop, steps = 3 * pass_flop(net, BATCH), epochs * BATCHES
    if device.type == "cpu":
        product, product_flop = hidden_product(net)
        contenders[LIMIT] = lambda: [product() for _ in range(round(steps * flop / product_flop))]
    found = race(contenders, rounds=15, calls=1)
    print_table(
        (f"{algo}'s model step, {flop / 1e9:.2f} GFLOP", "ms", "over the limit"),
        [(name, f"{np.median(s) / steps * 1e3:.2f}", ratio(found, name, LIMIT)) for name, s in found.items()],
    )


def main(device: str = "cpu") -> None:
    train = BATCH * BATCHES
    with gym.make(ENV) as env, graphs.own_stream(torch.device(device)):
        rows = collect_random(env, range(train + train // 9), 0, torch.device(device), torch.float32)
        for algo in ("mcwm", "mcwm_plus"):
            _compare(algo, Split.by_masks(rows, 0, torch.arange(len(rows)) >= train), torch.device(device))
