"""A stand-in for a CUDA graph on the CPU. It freezes and refuses what a real one would."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# These read a value back, give a shape that depends on values, or bring a new value from the host.
REFUSED = ("_local_scalar_dense", "equal", "is_nonzero", "nonzero", "masked_select", "lift_fresh")


class RecordedGraph(TorchDispatchMode):
    """Replays torch's operations on the very tensors and numbers that they were recorded with."""

    replays = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        masked = name.startswith("index") and any(
            getattr(index, "dtype", None) == torch.bool for index in tree_leaves(args[1])
        )
        if name in REFUSED or masked or torch.Tag.nondeterministic_seeded in operation.tags:
            raise RuntimeError(f"{name} cannot be captured")
        result = operation(*args, **kwargs)
        if not operation.is_view:
            self._calls.append((operation, args, kwargs, result))
        return result

    def capture(self, step):
        self._calls, self._has_run = [], True
        with self:
            return step()

    @torch.no_grad()
    def replay(self):
        RecordedGraph.replays += 1
        if self._has_run:
            # Recording runs the step, unlike a real capture, and so stands for the first replay.
            self._has_run = False
            return
        for operation, args, kwargs, result in self._calls:
            for old, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                if old is not new:
                    old.data.copy_(new)
