"""One random stream a component, so that adding or removing one shifts no other."""

import hashlib

import torch
from torch import Tensor


class Streams:
    """Generators derived from a seed and a stable name. They live on the CPU whatever the device."""

    def __init__(self, seed: int) -> None:
        self.root_seed = seed
        self._generators: dict[str, torch.Generator] = {}

    def seed(self, name: str) -> int:
        digest = hashlib.sha256(f"{self.root_seed}/{name}".encode()).digest()
        return int.from_bytes(digest[:4], "little")

    def __getitem__(self, name: str) -> torch.Generator:
        if name not in self._generators:
            self._generators[name] = torch.Generator().manual_seed(self.seed(name))
        return self._generators[name]

    def reseed(self, seed: int) -> None:
        self.root_seed = seed
        for name, generator in self._generators.items():
            generator.manual_seed(self.seed(name))

    def state_dict(self) -> dict[str, Tensor]:
        return {name: generator.get_state() for name, generator in self._generators.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, generator_state in state.items():
            self[name].set_state(generator_state.cpu())


def to_device(drawn: Tensor, device: torch.device | str) -> Tensor:
    """Move a draw from the CPU, without waiting for the work that the device has been given."""
    return drawn.to(device, non_blocking=True)


def noise_like(tensor: Tensor, generator: torch.Generator) -> Tensor:
    return to_device(torch.randn(tensor.shape, generator=generator), tensor.device)
