"""Files through an ordinary DataLoader: worker processes decode, resize and normalise with Pillow."""

from collections.abc import Iterator

import torch
from pydantic import JsonValue
from torch.utils.data import DataLoader, Dataset, default_collate
from torchvision.transforms import functional

from whichgpu.workloads.convnext.feed import Feed
from whichgpu.workloads.convnext.folder import DEVIATION, MEAN, Folder, Tally

MOST_WORKERS = 8

Item = tuple[torch.Tensor, int, Tally]
Batch = tuple[torch.Tensor, torch.Tensor, Tally]


class Images(Dataset[Item]):
    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def __getitem__(self, index: int) -> Item:
        tally = Tally()
        image, label = self.folder.load(index, self.folder.cropped, tally)
        return functional.normalize(functional.to_tensor(image), MEAN, DEVIATION), label, tally


def _collate(items: list[Item]) -> Batch:
    images, labels = default_collate([item[:2] for item in items])
    tally = Tally()
    for item in items:
        tally.add(item[2])
    return images, labels, tally


class LoaderFeed(Feed):
    def __init__(self, folder: Folder, batch: int, threads: int, pin: bool) -> None:
        workers = max(1, min(threads - 1, MOST_WORKERS))
        self.name = "DataLoader"
        self.warmup_steps = 2 * workers + 1  # Each has two batches ready before the first step.
        self.folder, self.tally = folder, Tally()
        self.loader = DataLoader(
            Images(folder),
            batch_sampler=folder.batches(batch),
            num_workers=workers,
            collate_fn=_collate,
            pin_memory=pin,
        )
        self.batches: Iterator[Batch] | None = None

    def fill(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        # Started late, so that no store of batches builds up while the model compiles.
        if self.batches is None:
            self.batches = iter(self.loader)
        new_images, new_labels, tally = next(self.batches)
        self.tally.add(tally)
        images.copy_(new_images.to(images.device, non_blocking=True))
        labels.copy_(new_labels, non_blocking=True)

    def observed(self) -> dict[str, JsonValue]:
        return {**self.folder.observed(self.tally), "loader_workers": self.loader.num_workers}

    def close(self) -> None:
        self.batches = None  # The iterator ends its workers as it goes.
