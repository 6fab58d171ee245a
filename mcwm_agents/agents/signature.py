"""Gives each agent class the whole signature and docstring that `help` shows, from its config."""

import re
from inspect import Parameter, Signature, cleandoc
from typing import Any

from mcwm_agents.registry import constructor_parameters
from mcwm_agents.schema import Section

# What SB3's SAC takes by position, after the policy and the env.
POSITIONAL = (
    *("learning_rate", "buffer_size", "learning_starts", "batch_size", "tau", "gamma", "train_freq"),
    *("gradient_steps", "action_noise"),
)
PARAM = re.compile(r"^:param (\w+):.*(?:\n +.*)*", re.MULTILINE)


def by_name(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    if len(args) > len(POSITIONAL):
        raise TypeError(f"the arguments after {POSITIONAL[-1]} must be given by name")
    return dict(**dict(zip(POSITIONAL, args, strict=False)), **kwargs)


def document(cls: Any, base: type) -> None:
    inputs = constructor_parameters(cls, last=base)
    found = {name: p.replace(annotation=p.empty) for name, p in inputs.items() if not name.startswith("_")}
    if "target_data" not in found:
        # A constructor without `**kwargs` takes only its own arguments, so it keeps its signature.
        cls.__signature__ = None
        return
    for name, field in cls.config_class.model_fields.items():
        # An empty mapping leaves a section at its defaults.
        default = {} if isinstance(field.default, Section) else field.default
        found.setdefault(name, Parameter(name, Parameter.KEYWORD_ONLY, default=default))
    found.setdefault("action_noise", Parameter("action_noise", Parameter.KEYWORD_ONLY, default=None))
    first = [
        found.pop(name).replace(kind=Parameter.POSITIONAL_OR_KEYWORD)
        for name in ("policy", "env", *POSITIONAL)
    ]
    rest = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in found.values()]
    cls.__signature__ = Signature(first + rest, __validate_parameters__=False)

    texts: dict[str, str] = {}
    for owner in (*cls.config_class.__mro__, *cls.__mro__):
        for match in PARAM.finditer(cleandoc(owner.__doc__ or "")):
            texts.setdefault(match[1], match[0])
    summary = PARAM.sub("", cleandoc(cls.__doc__ or "")).strip()
    cls.__doc__ = "\n".join([summary, "", *(texts[p.name] for p in first + rest if p.name in texts)])
