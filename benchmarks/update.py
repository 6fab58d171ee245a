"""One SAC update: ours, the peers' with the same networks, and the dense products in it."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import stable_baselines3
import torch

from benchmarks.measure import print_table, race, ratio
from benchmarks.paths import LIMIT, Work, hidden_product, our_paths, pass_flop
from mcwm_agents import EnsembleSAC, MCWMPlus
from mcwm_agents.agents.config import AgentConfig
from mcwm_agents.nn import graphs
from mcwm_agents.nn.precision import Precision

ENV = "MCWM/HalfCheetahGravity-v5"
REPLAY_ROWS = 2_000
SB3, SBX = "SB3 SAC", "SBX SAC, policy_delay=2"


def _paper(precision: Precision, device: torch.device) -> EnsembleSAC:
    settings: dict[str, Any] = {"initial_steps": REPLAY_ROWS, "learning_starts": 1, "validation": None}
    return EnsembleSAC("MlpPolicy", ENV, precision=precision, seed=0, device=device, **settings)


def _plus(precision: Precision, device: torch.device) -> EnsembleSAC:
    """In its target phase, where half of a batch is imagined. The fits that lead there are cut short."""
    settings: dict[str, Any] = {"initial_steps": REPLAY_ROWS, "sim_steps": 500, "sim_random_steps": 500}
    settings |= {"ensemble": {"first_steps": 10}, "residual": {"epochs": 1}, "validation": None}
    return MCWMPlus("MlpPolicy", ENV, precision=precision, seed=0, device=device, **settings)


def _update_of(agent: Any) -> Work:
    """`train` is what each library calls after a step: it samples a batch, updates and logs."""
    agent.learn(REPLAY_ROWS + 2)
    return partial(agent.train, gradient_steps=1, batch_size=agent.batch_size)


def _peer(library: Any, like: AgentConfig, device: torch.device, **settings: Any) -> Any:
    arch = {name: list(sizes) for name, sizes in like.policy_kwargs.net_arch}
    settings["policy_kwargs"] = {"n_critics": like.policy_kwargs.n_critics, "net_arch": arch}
    return library.SAC("MlpPolicy", ENV, learning_starts=REPLAY_ROWS, seed=0, device=device, **settings)


def _sbx_update(like: AgentConfig, device: torch.device) -> Work | None:
    if not find_spec("sbx"):
        return None
    import jax
    import sbx

    if (jax.default_backend() == "cpu") != (device.type == "cpu"):
        return None
    agent = _peer(sbx, like, device, policy_delay=like.learner.policy_delay)
    update = _update_of(agent)
    return lambda: (update(), jax.block_until_ready(agent.policy.qf_state.params))


def update_flop(agent: EnsembleSAC) -> float:
    """Of the matrix products in an average update."""
    actor, critics = (pass_flop(net, agent.batch_size) for net in (agent.actor.net, agent.critic.net))
    # The target's two passes, then the critics' one forward and two back. The actor's step has three
    # passes of its own, and goes forward and back through the critics.
    return actor + 4 * critics + (3 * actor + 2 * critics) / agent.config.learner.policy_delay


def _compare(
    title: str, make: Callable[[Precision, torch.device], EnsembleSAC], device: torch.device
) -> None:
    agent = make("float32", device)
    contenders = {SB3: _update_of(_peer(stable_baselines3, agent.config, device))}
    if sbx_update := _sbx_update(agent.config, device):
        contenders[SBX] = sbx_update
    contenders |= our_paths(lambda precision: _update_of(make(precision, device)), device)
    if device.type == "cpu":
        contenders[LIMIT], product_flop = hidden_product(agent.critic.net)
    seconds = race(contenders, rounds=40, calls=10)
    if LIMIT in seconds:
        seconds[LIMIT] *= update_flop(agent) / product_flop
    print_table(
        (f"{title}, {update_flop(agent) / 1e9:.2f} GFLOP", "ms", "× SB3", "× SBX", "over the limit"),
        [
            (
                name,
                f"{np.median(seconds[name]) * 1e3:.2f}",
                *(ratio(seconds, *pair) for pair in ((SB3, name), (SBX, name), (name, LIMIT))),
            )
            for name in seconds
        ],
    )
    if SBX not in seconds:
        print('SBX is not installed for this device: pip install ".[benchmarks]", and JAX for a GPU.\n')


def main(device: str = "cpu") -> None:
    with graphs.own_stream(torch.device(device)):
        _compare("the paper's update", _paper, torch.device(device))
        _compare("mcwm_plus's update", _plus, torch.device(device))
    print("Medians over 40 rounds, with each ratio's quartiles.\n")
