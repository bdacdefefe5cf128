"""Files decoded on the GPU while it trains. Some threads read, and one decodes on a stream of its own."""

import io
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch
from PIL import Image
from pydantic import JsonValue
from torchvision.transforms import functional

from whichgpu.workloads.convnext.feed import Feed
from whichgpu.workloads.convnext.folder import DEVIATION, MEAN, Folder, Tally
from whichgpu.workloads.convnext.gpu_decode import Resizer, decode, suits_gpu
from whichgpu.workloads.convnext.graph import describe

MOST_READERS = 4
STEPS_A_DECODE = 4
DECODES_AHEAD = 4
STEPS_AHEAD = 2


@dataclass
class Files:
    """A batch as read. An image is a JPEG's bytes, or pixels that Pillow has decoded and cropped."""

    indices: list[int]
    images: list[torch.Tensor]
    labels: list[int]
    tally: Tally

    @property
    def cropped(self) -> list[bool]:
        return [image.dim() == 3 for image in self.images]


Batch = tuple[torch.Tensor, torch.Tensor, Files]


class BatchDecoder:
    """The work of the background threads."""

    def __init__(self, folder: Folder, device: torch.device) -> None:
        self.folder, self.device = folder, device
        self.resize = Resizer(folder, device)
        self.refusal: str | None = None
        self.refused_batches = 0

    def read(self, indices: list[int], on_cpu: bool = False) -> Files:
        def prepare(data: bytes) -> torch.Tensor:
            if not on_cpu and suits_gpu(data):
                return torch.frombuffer(bytearray(data), dtype=torch.uint8)
            return functional.pil_to_tensor(self.folder.cropped(data)).contiguous()

        tally = Tally()
        loaded = [self.folder.load(index, prepare, tally) for index in indices]
        return Files(indices, [image for image, _ in loaded], [label for _, label in loaded], tally)

    def decode(self, files: Files) -> Batch:
        """Returns once the batch is whole."""
        try:
            decoded = iter(decode([image for image in files.images if image.dim() == 1], self.device))
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:  # It does not say which file it refused.
            self.refusal = describe(error)
            self.refused_batches += 1
            return self.decode(self.read(files.indices, on_cpu=True))
        pixels = [image.to(self.device) if image.dim() == 3 else next(decoded) for image in files.images]
        images = self.resize(pixels, files.cropped)
        # This copy waits for the stream, so the kernel is done with `pixels` before nvJPEG gets their memory.
        return images, torch.tensor(files.labels).to(self.device), files

    def verify(self) -> None:
        """Raise unless a test image comes out as it does from Pillow."""
        ramp, rings = Image.linear_gradient("L"), Image.radial_gradient("L")
        file = io.BytesIO()
        Image.merge("RGB", (ramp, rings, ramp.rotate(90))).resize((500, 375)).save(file, "JPEG")
        pixels = decode([torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8)], self.device)
        expected = functional.to_tensor(self.folder.cropped(file.getvalue()))
        difference = self.resize(pixels, [False])[0].cpu() - functional.normalize(expected, MEAN, DEVIATION)
        if not difference.abs().mean() < 0.05:
            raise RuntimeError("a test image differs from Pillow's")


class GpuFeed(Feed):
    name = "nvJPEG"
    warmup_steps = 2 * DECODES_AHEAD * STEPS_A_DECODE

    def __init__(self, folder: Folder, batch: int, threads: int) -> None:
        self.decoder = BatchDecoder(folder, torch.device("cuda", torch.cuda.current_device()))
        self.decoder.verify()
        self.order: Iterator[list[int]] = folder.batches(batch)
        self.stream = torch.cuda.Stream(priority=-1)
        self.readers = ThreadPoolExecutor(min(threads, MOST_READERS), "read")
        self.decoding = ThreadPoolExecutor(1, "decode")
        self.ready: deque[tuple[torch.Tensor, torch.Tensor]] = deque()
        self.coming: deque[Future[Batch]] = deque()
        self.in_use: deque[tuple[torch.cuda.Event, object]] = deque()
        self.tally = Tally()
        self.cpu_decoded = 0

    def _decode(self, files: Future[Files]) -> Batch:
        torch.cuda.set_device(self.decoder.device)
        with torch.cuda.stream(self.stream):
            return self.decoder.decode(files.result())

    def _take_decoded(self, batch: int) -> None:
        # Nothing starts before the first step, so no thread can disturb the capture of a graph.
        while len(self.coming) < DECODES_AHEAD:
            indices = [index for _ in range(STEPS_A_DECODE) for index in next(self.order)]
            self.coming.append(
                self.decoding.submit(self._decode, self.readers.submit(self.decoder.read, indices))
            )
        images, labels, files = self.coming.popleft().result()
        self.ready.extend(zip(images.split(batch), labels.split(batch), strict=True))
        self.tally.add(files.tally)
        self.cpu_decoded += sum(files.cropped)

    def fill(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        if not self.ready:
            self._take_decoded(len(images))
        batch = self.ready.popleft()
        images.copy_(batch[0])
        labels.copy_(batch[1])

        # The batch's memory belongs to the other stream, so it is held until the copies have run.
        copied = torch.cuda.Event(blocking=True)
        copied.record()
        self.in_use.append((copied, batch))
        if len(self.in_use) > STEPS_AHEAD:
            self.in_use[0][0].synchronize()
            self.in_use.popleft()

    def observed(self) -> dict[str, JsonValue]:
        return {**self.decoder.folder.observed(self.tally), "files_decoded_on_cpu": self.cpu_decoded}

    def fallbacks(self) -> list[str]:
        count, reason = self.decoder.refused_batches, self.decoder.refusal
        return [f"nvJPEG gave way to Pillow for {count} of the batches. {reason}"] if count else []

    def close(self) -> None:
        self.decoding.shutdown(cancel_futures=True)
        self.readers.shutdown(cancel_futures=True)
