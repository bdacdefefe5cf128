"""nanochat's dimensions and counts, which all follow from its depth. Needs no torch."""

from dataclasses import dataclass

HEAD_SIZE = 128
GATE_CHANNELS = 32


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
        """On a GPU. Gradients take as much."""
        return 4 * self.parameters - 2 * self.table_parameters

    @property
    def flops_per_token(self) -> int:
        windows = sum(self.window(layer) for layer in range(self.depth))
        return 6 * (self.layer_parameters + self.head_parameters) + 12 * self.width * windows
