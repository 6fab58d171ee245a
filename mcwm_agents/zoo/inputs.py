"""Finds the user's files that a run's result depends on: modules, and the files that those read."""

import ast
import hashlib
import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

# A run records the versions of these in place of their source.
VERSIONED = {"gymnasium", "mujoco", "numpy", "sb3_contrib", "scipy", "stable_baselines3", "torch"}
NOT_INPUTS = {*VERSIONED, *sys.stdlib_module_names, "mcwm_agents", "mcwm_envs", "rl_zoo3"}
INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
SYSTEM = ("/dev", "/etc", "/proc", "/run", "/sys", "/usr")
# MuJoCo reads in C, where Python's audit hook does not see it.
MUJOCO_LOADERS = (("MjModel", "from_xml_path"), ("MjModel", "from_binary_path"), ("MjSpec", "from_file"))

_recordings: list[set[Path]] = []
# A module is imported once in a process, and what it read then counts for every run that uses it.
_read_at_import: dict[str, set[Path]] = defaultdict(set)
# A file that an env writes itself, such as a counter, is its output even if it also reads it.
_written: set[Path] = set()


@contextmanager
def recording() -> Iterator[set[Path]]:
    """Collects the data files that are opened for reading within the block."""
    import mujoco

    _install_hook()
    _recordings.append(read := set[Path]())
    with ExitStack() as undo:
        undo.callback(_recordings.pop)
        for class_name, name in MUJOCO_LOADERS:
            owner = getattr(mujoco, class_name)
            undo.callback(setattr, owner, name, vars(owner)[name])
            setattr(owner, name, staticmethod(_noting(getattr(owner, name))))
        yield read


def _noting(load: Callable[..., Any]) -> Callable[..., Any]:
    import mujoco

    def noted(filename: Any, *args: Any, **kwargs: Any) -> Any:
        model, path = load(filename, *args, **kwargs), os.fspath(filename)
        _note(path)
        # Included files and meshes. A model that is not MJCF lists none.
        with suppress(mujoco.FatalError, ValueError):
            for dependency in mujoco.mju_getXMLDependencies(path) if path.endswith(".xml") else ():
                _note(dependency)
        return model

    return noted


@cache
def _install_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _recordings and event == "open":
            path, _, flags = arguments
            if not isinstance(path, str | bytes | os.PathLike):
                return
            if flags & (os.O_WRONLY | os.O_RDWR):
                _written.add(Path(os.fsdecode(path)).absolute())
            else:
                _note(os.fsdecode(path))

    sys.addaudithook(hook)


def _note(name: str) -> None:
    path = Path(name).absolute()
    if path.suffix in (".py", ".pyc") or _is_under(path, INSTALLED) or _is_system(path):
        return
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    module = frame and frame.f_globals.get("__spec__")
    importing = getattr(module, "_initializing", False)
    (_read_at_import[module.name] if importing else _recordings[-1]).add(path)


def _is_under(path: Path, folders: Iterable[str | Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _is_system(path: Path) -> bool:
    """Whether it is a setting or a cache of the machine, which has no bearing on a result."""
    here = Path.cwd()
    if here != here.parent and path.is_relative_to(here):
        return False
    return _is_under(path, SYSTEM) or any(part.startswith(".") and part != ".." for part in path.parts)


def files_of(modules: Iterable[str]) -> set[Path]:
    """The source of these modules and of the user's modules that they import, and what those read."""
    found: set[Path] = set()
    waiting, seen = [(name, "") for name in modules], set()
    while waiting:
        name, importer = waiting.pop()
        package = name.partition(".")[0]
        if name in seen or package in NOT_INPUTS or (path := _source(name)) is None:
            continue
        # An installed package counts if it holds the env or the algorithm, and not if it is only imported.
        if importer not in ("", package) and _is_under(path, INSTALLED):
            continue
        seen.add(name)
        found |= {path, *_read_at_import[name]}
        waiting += [(other, package) for other in (name.rpartition(".")[0], *_imports(name, path)) if other]
    return found


def _source(name: str) -> Path | None:
    """Find a module's source file without importing it."""
    package, *parts = name.split(".")
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        return None
    if spec is None or not parts:
        return Path(spec.origin) if spec and spec.has_location and spec.origin else None
    stems = [Path(folder, *parts) for folder in spec.submodule_search_locations or ()]
    paths = (path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py")))
    return next(filter(Path.is_file, paths), None)


def _imports(name: str, path: Path) -> Iterator[str]:
    package = name if path.stem == "__init__" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_bytes())) if path.suffix == ".py" else ():
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def existing(paths: Iterable[Path]) -> set[Path]:
    return {path for path in paths if path not in _written and path.is_file()}


def digest(paths: Iterable[Path]) -> str:
    """Hash the files' contents alone, so that moving them changes nothing."""
    first, *others = sorted({_file_digest(path) for path in paths})
    return hashlib.sha256("".join([first, *others]).encode()).hexdigest()[:16] if others else first


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
