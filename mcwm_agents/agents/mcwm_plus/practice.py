"""Training in the calibrated simulator, spread over the target's steps."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mcwm_agents.agents.mcwm_plus.calibration import CalibratedSimulator
from mcwm_agents.interaction.episodes import episode_limit
from mcwm_agents.interaction.violations import ViolationSignal

if TYPE_CHECKING:
    from mcwm_agents.agents.mcwm_plus.agent import MCWMPlus

# Where the violation cost counts a simulated episode, apart from those of the target's envs.
COUNTED_AS_ENV = -1


def practise(agent: "MCWMPlus", calibrated: CalibratedSimulator) -> None:
    """Whole episodes, each with its own seed, so that no checkpoint falls within one."""
    budget = agent.config.calibration.steps
    while calibrated.steps < budget * min(agent._progress.share_done, 1):
        _episode(agent, calibrated, budget)


def _episode(agent: "MCWMPlus", calibrated: CalibratedSimulator, budget: int) -> None:
    simulator, config, streams = calibrated.simulator, agent.config, agent._streams
    simulator.start_episode(streams.seed(f"calibrated from step {simulator.steps}"))
    runner, replay = simulator.runner, simulator.replay
    assert runner is not None and replay is not None
    choose = partial(agent.policy.explore, generator=streams["calibrated actions"], uniform=False)
    violated = _EitherSignal(config.violation_key, agent._target.rules.violation)
    length, total = min(episode_limit(runner.env), budget - calibrated.steps), 0.0
    for step in range(1, length + 1):
        with agent._timer.timed("simulator_steps"):
            reward, flag = simulator.step(choose, violated)
        total, calibrated.steps, calibrated.rows = total + reward, calibrated.steps + 1, calibrated.rows + 1
        replay.current_rows, ended = calibrated.rows, runner.ended or step == length
        agent._track_units(replay, 1)
        agent._cost.turn_to(COUNTED_AS_ENV)
        agent._cost.add(flag, ended)
        agent._cost.turn_to(0)
        if calibrated.rows >= config.calibration.initial_steps:
            _learn(agent, calibrated)
        if ended:
            break
    simulator.runner = None
    agent.logger.record_mean("calibrated/return_mean", total)


def _learn(agent: "MCWMPlus", calibrated: CalibratedSimulator) -> None:
    config, replay, first = agent.config, calibrated.simulator.replay, not calibrated.fitted_rows
    assert replay is not None
    if first or calibrated.rows >= calibrated.fitted_rows + config.refit.every:
        agent.policy.add_observations(replay.latest(calibrated.rows - calibrated.fitted_rows).obs)
        rows, slow = replay.latest(config.refit.max_rows), agent._slow_reward
        slow.refit_to_practice(rows)
        with agent._timer.timed("simulator_fit"):
            if first:
                calibrated.model.load_state_dict(agent._world.sim_model.state_dict())
                agent._world.imagination.keep_latest(0)
            steps = config.ensemble.first_steps if first else config.ensemble.refit_steps
            calibrated.model.learn(slow.relabel_consecutive(slow.as_in_target(rows)), steps)
        calibrated.fitted_rows = calibrated.rows
        agent._world.imagine(replay, agent.actor, agent._target.rules, agent.logger, calibrated.rows)
    agent._practised = replay
    try:
        agent._run_updates(config.sim_gradient_steps, config.batch_size, "simulator_updates")
    finally:
        agent._practised = None
    agent._validator.restored_from = 0


class _EitherSignal(ViolationSignal):
    """The target's rule counts, even where the simulator reports violations of its own."""

    def __call__(self, info: Mapping[str, Any], next_obs: np.ndarray) -> bool | None:
        return super().__call__(info, next_obs) or ViolationSignal(False, self.rule)(info, next_obs)
