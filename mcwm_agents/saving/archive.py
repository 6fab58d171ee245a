"""The zip that holds a model: finding it, checking it, and writing it atomically."""

import io
import json
import pickle
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from stable_baselines3.common.utils import get_system_info

from mcwm_agents.errors import InputError, check_format, one_line
from mcwm_agents.files import write_atomically

FORMAT_VERSION = 2
MANIFEST = "mcwm.json"
# SB3 would load a member that ends in .pth as a network.
STATE = "state.pt"
# As in SB3's zip.
SYSTEM = "system_info.txt"

Location = str | Path | io.BufferedIOBase


def write(
    location: Location,
    manifest: Mapping[str, Any],
    tensors: Mapping[str, Any],
    start: io.BytesIO | None = None,
) -> None:
    """`tensors` has the content of each member, by name. `start` is a zip that they are added to."""
    file = start or io.BytesIO()
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(MANIFEST, json.dumps({"format_version": FORMAT_VERSION, **manifest}, indent=1))
        if SYSTEM not in archive.namelist():
            archive.writestr(SYSTEM, get_system_info(print_info=False)[1])
        for name, content in tensors.items():
            with archive.open(name, "w", force_zip64=True) as member:
                torch.save(content, member)
    if isinstance(location, str | Path):
        write_atomically(_zip_path(Path(location)), file.getbuffer())
    else:
        location.write(file.getbuffer())


class Archive:
    """A checked model file, held in memory."""

    def __init__(self, location: Location, agent: str | None, device: torch.device) -> None:
        """With `agent`, a file that another class saved is refused."""
        self.name, self._device = str(location), device
        if isinstance(location, str | Path):
            self.file = io.BytesIO(find(location).read_bytes())
        else:
            location.seek(0)
            self.file = io.BytesIO(location.read())
        try:
            self.zip = zipfile.ZipFile(self.file)
        except zipfile.BadZipFile as error:
            raise InputError(f"{location} is truncated or is not a saved model ({error})") from error
        # A cut file can still open, as one of the zips that torch nests inside it.
        if MANIFEST not in self:
            raise InputError(f"{location} is truncated, or was not saved by an MC-WM agent")
        if damaged := self.zip.testzip():
            raise InputError(f"{location} is damaged: {damaged} fails its checksum")
        with self.reading():
            self.manifest = json.loads(self.zip.read(MANIFEST))
            check_format(self.manifest["format_version"], FORMAT_VERSION, self.name)
            if agent not in (None, self.manifest["agent"]):
                raise InputError(
                    f"{location} was saved by {self.manifest['agent']}, so {agent} cannot load it"
                )

    def __contains__(self, member: str) -> bool:
        return member in self.zip.namelist()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turns a part that is missing or malformed into an error that names the file."""
        try:
            yield
        except InputError:
            raise
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{self.name} is damaged: {one_line(repr(error))}") from error

    def tensors(self, member: str) -> Any:
        """Torch's restricted reader builds tensors and plain containers, and nothing else."""
        try:
            return torch.load(io.BytesIO(self.zip.read(member)), map_location=self._device, weights_only=True)
        except pickle.UnpicklingError as error:
            raise InputError(f"{self.name} is damaged: {member} holds something other than data") from error


def find(name: str | Path) -> Path:
    """The file that `write` made under this name, or else the one that has it."""
    path = Path(name)
    return path if path.is_file() and not _zip_path(path).is_file() else _zip_path(path)


def _zip_path(path: Path) -> Path:
    """Unlike SB3, adds `.zip` to a name with a dot too, unless a file already has that very name."""
    if path.suffix == ".zip" or (path.suffix and path.is_file()):
        return path
    return path.with_name(f"{path.name}.zip")
