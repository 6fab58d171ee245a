"""The model file: SB3's zip, plus a format version and the state that training goes on from."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

import torch

from mcwm_agents.errors import InputError, check_format
from mcwm_agents.files import write_atomically
from mcwm_agents.saving import AS_IN_FORMAT_1

FORMAT_VERSION = 2
MANIFEST = "mcwm.json"
# SB3 would load a member ending in .pth as a network.
STATE = "training_state.pt"

Location = str | Path | io.BufferedIOBase


def write(location: Location, sb3_zip: io.BytesIO, agent: str, state: dict[str, Any]) -> None:
    with zipfile.ZipFile(sb3_zip, "a") as archive:
        archive.writestr(MANIFEST, json.dumps({"format_version": FORMAT_VERSION, "agent": agent}))
        with archive.open(STATE, "w", force_zip64=True) as member:
            torch.save(state, member)
    if isinstance(location, str | Path):
        write_atomically(_zip_path(Path(location)), sb3_zip.getbuffer())
    else:
        location.write(sb3_zip.getbuffer())


def read(location: Location, agent: str, device: torch.device) -> tuple[io.BytesIO, dict[str, Any]]:
    """The zip for SB3 to load, and the training state."""
    if isinstance(location, str | Path):
        content = find(location).read_bytes()
    else:
        location.seek(0)
        content = location.read()
    sb3_zip = io.BytesIO(content)
    try:
        with zipfile.ZipFile(sb3_zip) as archive:
            # A cut file can still open, as one of the zips that torch nests inside it.
            if MANIFEST not in archive.namelist():
                raise InputError(f"{location} is truncated, or was not saved by an MC-WM agent")
            if damaged := archive.testzip():
                raise InputError(f"{location} is damaged: {damaged} fails its checksum")
            manifest = json.loads(archive.read(MANIFEST))
            check_format(manifest["format_version"], FORMAT_VERSION, str(location))
            if manifest["agent"] != agent:
                raise InputError(f"{location} was saved by {manifest['agent']}, so {agent} cannot load it")
            return sb3_zip, torch.load(
                io.BytesIO(archive.read(STATE)), map_location=device, weights_only=True
            )
    except zipfile.BadZipFile as error:
        raise InputError(f"{location} is truncated or is not a saved model ({error})") from error


def plain_attributes(sb3_zip: io.BytesIO) -> dict[str, Any]:
    """The attributes of one of our agents as the present format has them. No pickle among them is opened."""
    with zipfile.ZipFile(sb3_zip) as archive:
        return migrated_attributes(sb3_zip) | json.loads(archive.read("data"))


def migrated_attributes(sb3_zip: io.BytesIO) -> dict[str, Any]:
    """The attributes that the file's format lacks, with the values that keep its behaviour."""
    with zipfile.ZipFile(sb3_zip) as archive:
        return dict(AS_IN_FORMAT_1) if json.loads(archive.read(MANIFEST))["format_version"] == 1 else {}


def policy_weights(sb3_zip: io.BytesIO, device: torch.device) -> dict[str, torch.Tensor]:
    """Unlike SB3's `load`, this runs no code from the file."""
    with zipfile.ZipFile(sb3_zip) as archive:
        return torch.load(io.BytesIO(archive.read("policy.pth")), map_location=device, weights_only=True)


def find(name: str | Path) -> Path:
    """The file that `write` made under this name, or else the one that has it."""
    path = Path(name)
    return path if path.is_file() and not _zip_path(path).is_file() else _zip_path(path)


def _zip_path(path: Path) -> Path:
    """Unlike SB3, adds `.zip` to a name with a dot too, unless a file already has that very name."""
    if path.suffix == ".zip" or (path.suffix and path.is_file()):
        return path
    return path.with_name(f"{path.name}.zip")
