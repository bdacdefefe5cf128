"""nanochat's weights. Those of one shape lie in one stack, which the optimiser shards and updates whole."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from whichgpu.workloads.nanochat.sizes import Sizes, padded


class Weight(NamedTuple):
    value: Tensor
    gradient: Tensor
    """Always fp32, since it sums many micro-batches."""


class Weights:
    """`stacks` holds the memory, padded so that the ranks divide it. `named` holds views of it."""

    def __init__(self, sizes: Sizes, device: torch.device, table_dtype: torch.dtype, ranks: int = 1) -> None:
        self.sizes = sizes
        self.stacks: dict[str, Weight] = {}
        for name, (count, *shape) in sizes.stacks.items():
            gradient = torch.zeros(padded(count, ranks), *shape, device=device)
            value = torch.zeros_like(gradient, dtype=table_dtype if name == "tables" else torch.float32)
            self.stacks[name] = Weight(value, gradient)
        self.scalars = Weight(*(torch.zeros(2, sizes.depth, device=device) for _ in range(2)))

        self.named = {name: _part(self.scalars, row) for row, name in enumerate("rs")}
        self.named["head"] = _part(self.stacks["head"], slice(sizes.vocab))
        self.named["embedding"] = self._table(0)
        for layer in range(sizes.depth):
            parts = {name: _part(self.stacks[name], layer) for name in ("up", "down")}
            for place, name in enumerate(("q", "k", "v", "out")):
                parts[name] = _part(self.stacks["square"], 4 * layer + place)
            if sizes.has_value_table(layer):
                parts["gate"] = _part(self.stacks["gate"], layer // 2)
                parts["value_table"] = self._table(1 + layer // 2)
            self.named |= {f"layer{layer}.{name}": part for name, part in parts.items()}

    def _table(self, index: int) -> Weight:
        return _part(self.stacks["tables"], slice(index * self.sizes.vocab, (index + 1) * self.sizes.vocab))

    def initialise(self, seed: int = 0) -> None:
        """nanochat's start, alike on every rank. `out`, `down` and the gates stay zero."""
        generator = torch.Generator(self.scalars.value.device).manual_seed(seed)
        bound = math.sqrt(3 / self.sizes.width)
        for name, (value, _) in self.named.items():
            kind = name.rpartition(".")[2]
            if kind in ("q", "k", "v", "up", "value_table"):
                value.uniform_(-bound, bound, generator=generator)
            elif kind in ("embedding", "head"):
                value.normal_(std=1.0 if kind == "embedding" else 0.001, generator=generator)
            elif kind in ("r", "s"):
                value.fill_(1.0 if kind == "r" else 0.1)

    def zero_gradients(self) -> None:
        for weight in (*self.stacks.values(), self.scalars):
            weight.gradient.zero_()


def _part(stack: Weight, index: int | slice) -> Weight:
    return Weight(stack.value[index], stack.gradient[index])
