"""JPEGs like ImageNet's in their sizes and bytes, for a machine with no data set at hand."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = 2
SIZES = [(500, 375)] * 7 + [(500, 333)] * 4 + [(375, 500)] * 2 + [(333, 500), (250, 188), (800, 600)]
GREY_EVERY = 50


def write_jpeg(root: Path, index: int) -> None:
    """Soft colours under a grain. The grain sets the file's size, and with it the work of decoding."""
    generator = np.random.default_rng(index)
    width, height = SIZES[index % len(SIZES)]
    coarse = Image.fromarray(generator.integers(16, 208, (height // 16, width // 16, 3), dtype=np.uint8))
    colours = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR))
    image = Image.fromarray(colours + generator.integers(0, 40, (height, width, 1), dtype=np.uint8))
    if index % GREY_EVERY == GREY_EVERY - 1:
        image = image.convert("L")
    folder = root / f"class{index % CLASSES}"
    folder.mkdir(parents=True, exist_ok=True)
    image.save(folder / f"{index}.JPEG", quality=92, subsampling="4:2:0" if index % 3 else "4:4:4")


def generated_folder(scratch: Path, count: int, threads: int) -> Path:
    """Made once in `scratch`. It appears whole or not at all, however many ranks make it at once."""
    root = scratch / f"generated-jpegs-{count}"
    if root.is_dir():
        return root
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as temporary, ThreadPoolExecutor(threads) as pool:
        draft = Path(temporary, "images")
        list(pool.map(partial(write_jpeg, draft), range(count)))
        try:
            draft.rename(root)
        except OSError:
            if not root.is_dir():
                raise
    return root
