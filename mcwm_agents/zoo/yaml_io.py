"""Settings as people write them: YAML, and KEY:VALUE pairs."""

import io
from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import starmap
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError

from mcwm_agents.errors import InputError
from mcwm_agents.schema import merge, nested
from mcwm_agents.zoo.literals import read_expression

# Far above any real config. Without them, a few lines of YAML can exhaust the stack or the memory.
MAX_BYTES = 1_000_000
MAX_DEPTH = 50
MAX_VALUES = 200_000


def parse_pairs(pairs: Iterable[str], flag: str, nest: bool = True) -> dict[str, Any]:
    """`a.b:1` as `{"a": {"b": 1}}`."""
    values: dict[str, Any] = {}
    for pair in pairs:
        key, colon, text = pair.partition(":")
        if not (key and colon and text):
            raise InputError(f"{flag} takes KEY:VALUE, got {pair!r}")
        if key in values:
            raise InputError(f"{flag} gives {key!r} twice")
        if key.count(".") >= MAX_DEPTH:
            raise InputError(f"{flag} has a key that is nested more than {MAX_DEPTH} deep")
        values[key] = _read_value(text, f"{flag} {key}")
    return reduce(merge, starmap(nested, values.items()), {}) if nest else values


def _read_value(text: str, source: str) -> Any:
    """YAML, or what RL Zoo's users write in Python: None, a tuple or `dict(...)`."""
    if text == "None" or text.startswith(("(", "dict(")):
        return read_expression(text, source)
    return load_yaml(text, source)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            values = load_yaml(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold a YAML mapping")
    return values


class _Constructor(SafeConstructor):
    """Also reads the tuples that PyYAML writes, as lists."""


_Constructor.add_constructor("tag:yaml.org,2002:python/tuple", SafeConstructor.construct_yaml_seq)


def _dialect() -> YAML:
    # YAML 1.2: `3e-4` is a number, `no` is a string, and a repeated key is an error.
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    return yaml


def load_yaml(text: str | bytes, source: str) -> Any:
    try:
        _check_size(text)
        return _dialect().load(text)
    except MarkedYAMLError as error:
        problem = str(error.problem).split(" with value")[0]
        raise InputError(f"{source}, line {error.problem_mark.line + 1}: {problem}") from error
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{source}: {str(error).splitlines()[0]}") from error


def _check_size(text: str | bytes) -> None:
    """Measures the document as it would be with its aliases written out, without building it."""
    if len(text) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
    values = 0
    # For each open collection: its anchor, the values before it, and the deepest level reached inside it.
    open_: list[list[Any]] = []
    anchored: dict[str, tuple[int, int]] = {}
    for event in _dialect().parse(text):
        depth = len(open_)
        if isinstance(event, events.CollectionStartEvent):
            open_.append([event.anchor, values, depth + 1])
            values, depth = values + 1, depth + 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before, depth = open_.pop()
            anchored[anchor] = values - before, depth - len(open_)
        elif isinstance(event, events.AliasEvent):
            if any(event.anchor == anchor for anchor, *_ in open_):
                raise ValueError(f"the alias *{event.anchor} contains itself")
            size, height = anchored.get(event.anchor, (1, 0))
            values, depth = values + size, depth + height
        elif isinstance(event, events.ScalarEvent):
            # A long text weighs as several values, since an alias repeats all of it.
            anchored[event.anchor] = 1 + len(event.value) // 50, 0
            values += anchored[event.anchor][0]
        if open_:
            open_[-1][2] = max(open_[-1][2], depth)
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        if values > MAX_VALUES:
            raise ValueError(f"it holds more than {MAX_VALUES:,} values, counting those that aliases repeat")


def dump_yaml(values: Mapping[str, Any]) -> str:
    yaml, text = _dialect(), io.StringIO()
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(values, text)
    return text.getvalue()
