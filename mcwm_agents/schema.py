"""The types that settings are declared with, and their validation into one-line errors."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar, get_args

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from mcwm_agents.errors import InputError, one_line, unknown


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, got {value}")
    return value.item() if isinstance(value, np.generic) else value


Integer = Annotated[int, BeforeValidator(_number)]
Real = Annotated[float, BeforeValidator(_number)]
Count = Annotated[Integer, Field(ge=1)]
Natural = Annotated[Integer, Field(ge=0)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Rate = Annotated[Real, Field(gt=0, le=1)]
Share = Annotated[Real, Field(gt=0, lt=1)]
# These limits lie far above what is used in practice. `memory.py` checks their combinations.
Layers = Annotated[tuple[Annotated[Count, Field(le=65_536)], ...], Field(max_length=1_024)]
Members = Annotated[Integer, Field(ge=2, le=1_024)]
Rows = Annotated[Count, Field(le=10_000_000)]
Repeats = Annotated[Count, Field(le=1_000_000)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


S = TypeVar("S", bound=Section)


def parse(section: type[S], values: Mapping[str, Any]) -> S:
    """Validate `values`, or raise a one-line error about the first bad one."""
    try:
        return section.model_validate(dict(values))
    except ValidationError as failure:
        error = failure.errors()[0]
    path: list[str] = []
    owner: type[Section] | None = section
    for key in map(str, error["loc"]):
        if owner is None:
            break
        if key not in owner.model_fields:
            prefix = "".join(f"{part}." for part in path)
            raise InputError(unknown("setting", prefix + key, (prefix + name for name in owner.model_fields)))
        path.append(key)
        annotation = owner.model_fields[key].annotation
        kinds = (annotation, *get_args(annotation))
        owner = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)), None)
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        message = "a value is required"
    elif error["type"] == "model_type":
        message = f"expected a mapping of settings, got {one_line(repr(error['input']))}"
    else:
        message = f"{error['msg'][0].lower()}{error['msg'][1:]}, got {one_line(repr(error['input']))}"
    raise InputError(f"{'.'.join(path)}: {message}" if path else message)


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if nested else value
    return merged


def leaves(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        yield from (
            leaves(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [(f"{prefix}{name}", value)]
        )


def nested(name: str, value: Any) -> dict[str, Any]:
    """`a.b` as `{"a": {"b": value}}`."""
    first, dot, rest = name.partition(".")
    return {first: nested(rest, value) if dot else value}
