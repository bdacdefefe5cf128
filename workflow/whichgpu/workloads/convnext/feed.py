"""Where batches come from."""

from abc import ABC, abstractmethod

import torch
from pydantic import JsonValue


class Feed(ABC):
    """Writes each batch into the same two tensors, which is what a CUDA graph needs."""

    name: str
    warmup_steps = 2

    @abstractmethod
    def fill(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        """Queue the next batch on the current stream."""

    def observed(self) -> dict[str, JsonValue]:
        return {}

    def fallbacks(self) -> list[str]:
        return []

    def close(self) -> None:  # noqa: B027
        """End threads and child processes."""


class SyntheticFeed(Feed):
    """Keeps the images. New labels stop the model from learning the batch, which would zero the gradients."""

    name = "none"

    def __init__(self, classes: int) -> None:
        self.classes = classes

    def fill(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        labels.random_(self.classes)
