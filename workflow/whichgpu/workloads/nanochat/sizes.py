"""nanochat's dimensions and counts, which all follow from its depth. Needs no torch."""

import math
from dataclasses import dataclass

HEAD_SIZE = 128
GATE_CHANNELS = 32


def padded(count: int, ranks: int) -> int:
    return count + -count % ranks


@dataclass(frozen=True)
class Sizes:
    depth: int
    sequence: int = 2048
    vocab: int = 32768

    @property
    def heads(self) -> int:
        return (self.depth + 1) // 2

    @property
    def width(self) -> int:
        return HEAD_SIZE * self.heads

    def has_value_table(self, layer: int) -> bool:
        return layer % 2 == (self.depth - 1) % 2

    def window(self, layer: int) -> int:
        """How far back a query sees."""
        return self.sequence if layer % 4 == 3 or layer == self.depth - 1 else self.sequence // 2

    @property
    def value_tables(self) -> int:
        return sum(self.has_value_table(layer) for layer in range(self.depth))

    @property
    def layer_parameters(self) -> int:
        """In the matrices that Muon updates."""
        return self.depth * 12 * self.width**2 + self.value_tables * self.heads * GATE_CHANNELS

    @property
    def head_parameters(self) -> int:
        return self.vocab * self.width

    @property
    def table_parameters(self) -> int:
        """In the embedding and the value tables, which a GPU stores in bf16."""
        return (1 + self.value_tables) * self.vocab * self.width

    @property
    def parameters(self) -> int:
        return self.layer_parameters + self.head_parameters + self.table_parameters + 2 * self.depth

    @property
    def parameter_bytes(self) -> int:
        """On a GPU."""
        return 4 * self.parameters - 2 * self.table_parameters

    @property
    def stacks(self) -> dict[str, tuple[int, ...]]:
        """The shapes that the weights are stored in. Ranks share each along its first axis."""
        width = self.width
        return {
            "head": (self.vocab, width),
            "square": (4 * self.depth, width, width),
            "up": (self.depth, 4 * width, width),
            "down": (self.depth, width, 4 * width),
            "gate": (self.value_tables, self.heads, GATE_CHANNELS),
            "tables": ((1 + self.value_tables) * self.vocab, width),
        }

    def exchanged_bytes(self, ranks: int) -> int:
        """What GPUs reduce-scatter in a step, padding included. They all-gather as much."""
        return sum(
            padded(count, ranks) * math.prod(shape) * (2 if name == "tables" else 4)
            for name, (count, *shape) in self.stacks.items()
        )

    def peak_bytes(self, device_batch: int, fp8: bool, ranks: int = 1) -> int:
        """What one GPU holds as the backward pass starts, counted from the tensors that are kept."""
        matrices = self.layer_parameters + self.head_parameters
        # Weights, fp32 gradients, and the matrices cast: one bf16 copy, or fp8 in two layouts.
        model = self.parameter_bytes + 4 * self.parameters + 2 * matrices
        optimiser = (
            4 * self.layer_parameters + 8 * self.head_parameters + 4 * self.table_parameters
        ) // ranks
        # For each token and channel, a layer keeps ten bf16 values (its input, q, k, v, the attention's
        # result, the middle and four hidden) and its matrices' inputs: seven in fp8, or six more in bf16.
        layer = self.width * (2 * 10 + (7 if fp8 else 2 * 6))
        # Besides, eight working tensors in bf16, and the logits with their gradient.
        token = self.depth * layer + 2 * 8 * self.width + 4 * self.vocab
        return model + optimiser + device_batch * self.sequence * token

    @property
    def flops_per_token(self) -> int:
        windows = sum(self.window(layer) for layer in range(self.depth))
        return 6 * (self.layer_parameters + self.head_parameters) + 12 * self.width * windows
