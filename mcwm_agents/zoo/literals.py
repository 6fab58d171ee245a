"""Reads RL Zoo's Python expressions, such as `dict(net_arch=[64, 64])`, without running them."""

import ast
from typing import Any

from mcwm_agents.errors import InputError, one_line


def is_expression(value: Any) -> bool:
    return isinstance(value, str) and value.lstrip().startswith(("(", "dict(", "{"))


def read_expression(text: str, source: str) -> Any:
    """Tuples become lists, and a class such as `th.nn.ReLU` becomes its name."""
    try:
        return _value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise InputError(
            f"{source}: cannot read {one_line(text, 80)!r}: it may hold numbers, text, names, lists, tuples "
            "and dict(...), and nothing is evaluated"
        ) from error


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.List(items) | ast.Tuple(items):
            return list(map(_value, items))
        case ast.Dict(keys, values):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
        case ast.Call(ast.Name("dict"), [], keywords) if all(keyword.arg for keyword in keywords):
            return {keyword.arg: _value(keyword.value) for keyword in keywords}
        case ast.Name(name) | ast.Attribute(ast.Name() | ast.Attribute(), name):
            return {"true": True, "false": False, "null": None}.get(name, name)
        case ast.Constant() | ast.UnaryOp():
            return ast.literal_eval(node)
    raise ValueError(node)
