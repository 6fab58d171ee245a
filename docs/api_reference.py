"""The API reference, as Markdown. It imports the package, since agents build their docstrings as it loads."""

import inspect
from collections.abc import Collection, Iterator
from typing import Any

import mcwm_agents
from mcwm_agents.agents.signature import PARAM
from mcwm_agents.diagnosis.result import Diagnosis
from mcwm_agents.registry import agent_classes

# SB3's loop calls these, and users do not.
PLUMBING = ("train", "dump_logs")


def _rows(item: Any) -> list[str]:
    parameters, rows = inspect.signature(item).parameters, []
    for match in PARAM.finditer(inspect.getdoc(item) or ""):
        parameter, meaning = parameters.get(match[1]), " ".join(match[0].split(":", 2)[2].split())
        has_default = parameter is not None and parameter.default is not parameter.empty
        default = f"`{parameter.default!r}`" if parameter and has_default else ""
        rows.append(f"| `{match[1]}` | {default} | {meaning[0].upper()}{meaning[1:]} |")
    return rows


def _described(item: Any, known: Collection[str] = ()) -> Iterator[str]:
    yield PARAM.sub("", inspect.getdoc(item) or "").strip()
    if callable(item) and (rows := [row for row in _rows(item) if row not in known]):
        yield "\n".join(["| Argument | Default | Meaning |", "|---|---|---|", *rows])


def _call(name: str, function: Any) -> str:
    own = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in own if p.name != "self"]
    return f"```python\n{name}{inspect.Signature(plain)}\n```"


def _members(cls: type, known: Collection[str] = ()) -> Iterator[str]:
    owners = [owner for owner in cls.__mro__ if owner.__module__.startswith("mcwm_agents")]
    for name in sorted({name for owner in owners for name in vars(owner)} - {*known, *PLUMBING}):
        member = getattr(cls, name)
        is_code = inspect.isroutine(member) and hasattr(member, "__code__")
        if not name.startswith("_") and (is_code or isinstance(member, property)) and inspect.getdoc(member):
            yield f"### {cls.__name__}.{name}"
            yield from [_call(name, member)] if is_code else []
            yield from _described(member)


def page() -> str:
    base = mcwm_agents.EnsembleSAC
    blocks = ["# API reference", "This page is generated from the docstrings of `mcwm_agents`."]
    for item in (mcwm_agents.diagnose, Diagnosis, mcwm_agents.Rules, mcwm_agents.RoutedWorldModel):
        blocks += [f"## {item.__name__}", *[_call(item.__name__, item)] * (item is not Diagnosis)]
        blocks += [*_described(item), *(_members(item) if isinstance(item, type) else ())]
    blocks += ["## EnsembleSAC", *_described(base), *_members(base)]
    for name in sorted(agent_classes().keys() - {base.__name__}):
        cls = getattr(mcwm_agents, name)
        blocks += [f"## {name}", "It extends [EnsembleSAC](#ensemblesac). Only what differs is listed here."]
        blocks += [*_described(cls, _rows(base)), *_members(cls, dir(base))]
    return "\n\n".join(filter(None, blocks)) + "\n"
