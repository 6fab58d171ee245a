"""What the command line prints."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from statistics import stdev
from typing import Any, TextIO

from rich import get_console

from mcwm_agents.zoo.run.config import RunConfig

_log: ContextVar[TextIO | None] = ContextVar("log", default=None)


@contextmanager
def writing_to(log: TextIO) -> Iterator[None]:
    """Send this thread's lines to a file."""
    token = _log.set(log)
    try:
        yield
    finally:
        _log.reset(token)


def is_interactive() -> bool:
    return _log.get() is None and get_console().is_terminal


def say(text: str = "") -> None:
    if (log := _log.get()) is not None:
        print(text, file=log, flush=True)
        return
    # Through rich, so that a line lands above the progress bars. A user's path is never markup.
    get_console().print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)


def describe_route(route: Mapping[str, Any]) -> str:
    selected = route["selected"] + (", forced" if route.get("forced") else "")
    risks = (
        f"{name.removesuffix('_risk')} {value:.4g}" for name, value in route.items() if name.endswith("_risk")
    )
    return f"{selected} (risk: {', '.join(risks)})"


def describe_guard(guard: Mapping[str, Any]) -> str:
    verdict = "the policy starts afresh" if guard["misleads"] else "the simulator's policy is kept"
    agreement = f"the simulator's action effects agree by {guard['agreement']:+.1f} standard errors"
    return f"{verdict} ({agreement}, with an error ratio of {guard['error_ratio']:.2f})"


def describe_means(means: Mapping[str, Any]) -> str:
    violations = _violations(means.get("violations_mean"))
    return f"return {means['return_mean']:,.1f}, violations {violations}, length {means['length_mean']:,.0f}"


def _violations(count: float | None) -> str:
    return "not measured" if count is None else f"{count:.2f}"


def print_start(config: RunConfig, folder: Path, remark: str | None) -> None:
    domain = "simulator" if config.hyperparams.get("env_is_simulator") else "target"
    say(f"{config.algo} on {config.env}, seed {config.seed}, {config.n_timesteps:,} {domain} steps")
    if remark is not None:
        say(remark)
    say(f"Watch it with: tensorboard --logdir {folder}")


def print_milestone(step: int, kind: str, text: str) -> None:
    say(f"step {step:>7,}  {kind:<10}  {text}")


def _test_lines(test: Mapping[str, Any]) -> dict[str, str]:
    returns = [episode["return"] for episode in test["episodes"]]
    spread = f"SD {stdev(returns):,.1f} over {len(returns)} episodes" if len(returns) > 1 else "1 episode"
    violations = test["violations_mean"]
    return {
        "return": f"{test['return_mean']:,.1f} ({spread})",
        "violations": _violations(violations) + ("" if violations is None else " an episode"),
        "length": f"{test['length_mean']:,.0f} steps an episode",
    }


def _print_lines(title: str, lines: Mapping[str, str]) -> None:
    say(f"\n{title}")
    for name, text in lines.items():
        say(f"  {name:<11} {text}")


def print_summary(summary: Mapping[str, Any], folder: Path) -> None:
    lines = {} if summary["route"] is None else {"route": describe_route(summary["route"])}
    lines |= _test_lines(summary["test"])
    if summary["restored_from"] is not None:
        lines["actor"] = f"restored from the validation at online step {summary['restored_from']:,}"
    access = summary["access"]
    logged = f"{access['target_logged']:,} logged, " if "target_logged" in access else ""
    lines["steps"] = (
        "target: {logged}{target_train:,} training, {target_validation:,} validation, {target_test:,} test; "
        "simulator: {simulator:,}"
    ).format(logged=logged, **access)
    if "calibration" in summary:
        found = summary["calibration"]["parameters"]
        lines["steps"] += f", and {access['simulator_fit']:,} for the fit"
        lines["parameters"] = ", ".join(f"{name} {level:.3g}" for name, level in found.items()) or "none"
    if steps := summary["provenance"].get("inexact_resumes"):
        lines["resumed"] = f"not exactly, at step {', '.join(f'{step:,}' for step in steps)}"
    lines["time"] = f"{summary['timing']['total'] / 60:.1f} minutes in {summary['provenance']['precision']}"
    lines["files"] = str(folder)
    _print_lines(f"Test of {summary['algo']} on {summary['env']}, seed {summary['seed']}", lines)


def print_episodes(result: Mapping[str, Any], video: Path | None) -> None:
    say(f"{'seed':>8} {'return':>10} {'violations':>11} {'length':>7}")
    for episode in result["episodes"]:
        violations = "-" if episode["violations"] is None else episode["violations"]
        say(f"{episode['seed']:>8} {episode['return']:>10,.1f} {violations:>11} {episode['length']:>7}")
    _print_lines("Mean", _test_lines(result) | ({} if video is None else {"video": str(video)}))


def print_sweep(means: Mapping[str, Mapping[str, Any]], plot: Path) -> None:
    width = max(map(len, means))
    for level, result in means.items():
        say(f"{level:>{width}}  {describe_means(result)}")
    say(f"\nplot: {plot}")
