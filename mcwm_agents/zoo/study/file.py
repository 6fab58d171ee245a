"""A study's YAML file."""

import unicodedata
from collections import Counter
from collections.abc import Mapping
from importlib.resources import as_file, files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from mcwm_agents.errors import InputError, check_format, unknown
from mcwm_agents.schema import Count, Natural, Real, Section, parse
from mcwm_agents.zoo.run.config import Seed
from mcwm_agents.zoo.yaml_io import read_yaml

FORMAT_VERSION = 1
Direction = Literal["reference minus method", "method minus reference"]


def _printable(name: str) -> str:
    if not name.strip() or any(unicodedata.category(letter) in ("Cc", "Zl", "Zp") for letter in name):
        raise ValueError(f"{name!r} is no name: it must be one line of text")
    return name


Name = Annotated[str, AfterValidator(_printable)]


class Method(Section):
    algo: str
    hyperparams: dict[str, Any] = Field(default_factory=dict)
    # Reported in this study, and run by another.
    borrowed: bool = False


class Task(Section):
    env: str
    env_kwargs: dict[str, Any] = Field(default_factory=dict)
    sim_env: str | None = None
    sim_env_kwargs: dict[str, Any] = Field(default_factory=dict)
    sim_data: str | None = None
    target_data: str | None = None
    # For the report: the returns that score 0 and 100, and the one whose cost in steps is wanted.
    reference_returns: tuple[Real, Real] | None = None
    goal_return: Real | None = None

    @field_validator("reference_returns")
    @classmethod
    def _rising(cls, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        if ends is not None and ends[0] >= ends[1]:
            raise ValueError(f"expected [random, expert] with the second the higher, got {list(ends)}")
        return ends


class _SeedRange(Section):
    first: Natural = 0
    count: Annotated[Count, Field(le=100_000)]


class StudyFile(Section):
    format_version: int = FORMAT_VERSION
    name: Name
    title: Name | None = None
    methods: Annotated[dict[Name, Method], Field(min_length=1)]
    tasks: Annotated[dict[Name, Task], Field(min_length=1)]
    seeds: Annotated[list[Seed], Field(min_length=1)]
    quick: bool = False
    share_simulator_phases: bool = False
    n_timesteps: Count | None = None
    hyperparams: dict[str, Any] = Field(default_factory=dict)
    reference: list[str] = Field(default_factory=list)
    contrast: Direction = "reference minus method"

    @field_validator("methods", "tasks", mode="before")
    @classmethod
    def _by_name(cls, value: Any, info: Any) -> Any:
        """Expand the short forms: a list of names, or a name in place of an entry's settings."""
        section, key = (Method, "algo") if info.field_name == "methods" else (Task, "env")
        if isinstance(value, list) and all(isinstance(name, str) for name in value):
            value = dict.fromkeys(_distinct(value))
        if not isinstance(value, Mapping):
            raise ValueError("expected a list of names, or a mapping from each name to its settings")
        entries = {}
        for name, entry in value.items():
            settings = entry if isinstance(entry, Mapping) else {} if entry is None else {key: entry}
            try:
                entries[_printable(str(name))] = parse(section, {key: str(name), **settings})
            except InputError as error:
                raise ValueError(f"{name!r}: {error}") from error
        return entries

    @field_validator("seeds", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            seeds = parse(_SeedRange, value)
            return list(range(seeds.first, seeds.first + seeds.count))
        if not isinstance(value, list):
            raise ValueError(f"expected a list such as [0, 1, 2], or {{first: 0, count: 3}}, got {value!r}")
        return value

    @field_validator("seeds")
    @classmethod
    def _no_seed_twice(cls, seeds: list[int]) -> list[int]:
        return _distinct(seeds)

    @field_validator("reference", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return [str(name) for name in (value if isinstance(value, list) else [value])]

    @model_validator(mode="after")
    def _references_are_methods(self) -> Self:
        for name in self.reference:
            if name not in self.methods:
                raise ValueError(unknown("reference", name, self.methods))
        return self


def _distinct(values: list[Any]) -> list[Any]:
    if repeated := [value for value, count in Counter(values).items() if count > 1]:
        raise ValueError(f"{repeated[0]!r} is listed twice")
    return values


def packaged_studies() -> list[str]:
    return sorted(
        entry.name.removesuffix(".yml") for entry in files("zoo_configs").joinpath("studies").iterdir()
    )


def read_study(source: str, seeds: list[int] | None = None, quick: bool = False) -> StudyFile:
    """`source` is a file, or a packaged study's name."""
    path = Path(source)
    if path.is_file():
        values = read_yaml(path)
    elif path.name == source and path.stem in packaged_studies():
        with as_file(files("zoo_configs").joinpath("studies", f"{path.stem}.yml")) as packaged:
            values = read_yaml(packaged)
    else:
        raise InputError(
            f"there is no file {source}, and {unknown('packaged study', source, packaged_studies())}"
        )
    check_format(values.get("format_version", FORMAT_VERSION), FORMAT_VERSION, source)
    values = {"name": path.stem} | values | ({"seeds": seeds} if seeds else {})
    if quick and not values.get("quick"):
        # Under its own name, so that it never takes the full study's place.
        values |= {"quick": True, "name": f"{values['name']}-quick"}
    try:
        return parse(StudyFile, values)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
