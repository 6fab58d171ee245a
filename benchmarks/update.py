"""One SAC update with the paper's networks: ours, the peers', and the products that it cannot avoid."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import stable_baselines3
import torch

from benchmarks.measure import print_table, race
from mcwm_agents import EnsembleSAC
from mcwm_agents.agents.config import AgentConfig
from mcwm_agents.nn.precision import Precision, emulates, product

ENV = "MCWM/HalfCheetahGravity-v5"
PAPER = AgentConfig()
REPLAY_ROWS = 2_000
SB3, SBX = "SB3 SAC, same networks", "SBX SAC, same networks, policy_delay=2"


def _update_of(agent: Any) -> Callable[[], None]:
    """`train` is what each library calls after a step: it samples a batch, updates and logs."""
    agent.learn(REPLAY_ROWS + 2)
    return partial(agent.train, gradient_steps=1, batch_size=PAPER.batch_size)


def _ours(precision: Precision) -> EnsembleSAC:
    settings: dict[str, Any] = {"initial_steps": REPLAY_ROWS, "learning_starts": 1, "validation": None}
    return EnsembleSAC("MlpPolicy", ENV, precision=precision, seed=0, device="cpu", **settings)


def _peer(library: Any, same_networks: bool = True, **settings: Any) -> Any:
    if same_networks:
        arch = {name: list(sizes) for name, sizes in PAPER.policy_kwargs.net_arch}
        settings["policy_kwargs"] = {"n_critics": PAPER.policy_kwargs.n_critics, "net_arch": arch}
    return library.SAC("MlpPolicy", ENV, learning_starts=REPLAY_ROWS, seed=0, device="cpu", **settings)


def _sbx_update() -> Callable[[], None]:
    import jax
    import sbx

    agent = _peer(sbx, policy_delay=PAPER.learner.policy_delay)
    update = _update_of(agent)

    def finished_update() -> None:
        update()
        jax.block_until_ready(agent.policy.qf_state.params)

    return finished_update


def update_flop(agent: EnsembleSAC) -> float:
    """Of the matrix products in an average update. A pass costs 2 FLOP a weight and row."""
    actor, critics = (
        2 * PAPER.batch_size * sum(weight.numel() for weight, _ in net.layers)
        for net in (agent.policy.actor.net, agent.policy.critic.net)
    )
    # The target's two passes, then the critics' one forward and two back. The actor's step has three
    # passes of its own, and goes forward and back through the critics.
    return actor + 4 * critics + (3 * actor + 2 * critics) / PAPER.learner.policy_delay


def main() -> None:
    warnings.filterwarnings("ignore", "this CPU emulates")
    native = not emulates(torch.bfloat16, torch.device("cpu"))
    precisions: dict[str, Precision] = {"float32": "float32"}
    precisions["bfloat16" if native else "bfloat16 (emulated)"] = "bfloat16"
    agents = {label: _ours(precision) for label, precision in precisions.items()}

    contenders: dict[str, Callable[[], object]] = {SB3: _update_of(_peer(stable_baselines3))}
    contenders["SB3 SAC, its default networks"] = _update_of(_peer(stable_baselines3, same_networks=False))
    if find_spec("sbx"):
        contenders[SBX] = _sbx_update()
    contenders |= {f"ours, {label}": _update_of(agent) for label, agent in agents.items()}
    layer = agents["float32"].policy.critic.net.layers[1][0].detach()
    for label in precisions if native else ["float32"]:
        operand = layer.to(getattr(torch, label))
        contenders[f"the limit, {label}"] = partial(product, operand, operand)

    seconds = race(contenders, rounds=40, calls=10)
    flop, product_flop = update_flop(agents["float32"]), 2 * layer.numel() * layer.shape[-1]
    for name in seconds:
        if name.startswith("the limit"):
            seconds[name] *= flop / product_flop

    def speed_up(name: str, peer: str) -> str:
        if peer not in seconds or "default" in name:
            return ""
        low, median, high = np.quantile(seconds[peer] / seconds[name], (0.25, 0.5, 0.75))
        return f"{median:.2f}" + ("" if name == peer else f" ({low:.2f}–{high:.2f})")

    print_table(
        ("", "ms an update", "× SB3", "× SBX"),
        [(n, f"{np.median(s) * 1e3:.1f}", speed_up(n, SB3), speed_up(n, SBX)) for n, s in seconds.items()],
    )
    print("Medians over 40 rounds, with each ratio's quartiles.")
    print(f"The limit is an update's {flop / 1e9:.2f} GFLOP at the speed of one hidden layer's product.")
    if SBX not in seconds:
        print('SBX is not installed: pip install ".[benchmarks]"')
