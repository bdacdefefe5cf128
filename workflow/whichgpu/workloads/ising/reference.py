"""The published scheme on a GPU: ordinary code, with a launch from Python for every iteration."""

import cupy
import numpy as np
from numpy.typing import NDArray

from whichgpu.workloads.ising.cuda import CudaChain, load_module
from whichgpu.workloads.ising.model import Lattice

BLOCK = (64, 2)
# The published block's weights outgrow the 48 KB of shared memory that a launch gets at about 90 levels.
SMALL_BLOCK = (32, 1)
SHARED_BYTES = 48 * 1024


def _shared_bytes(block: tuple[int, int], levels: int) -> int:
    return 4 * ((2 * block[0] + 2) * (block[1] + 2) + levels * block[0] * block[1])


class ReferenceChain(CudaChain):
    step_updates = 4e9

    def __init__(self, lattice: Lattice, seed: int) -> None:
        super().__init__(lattice)
        self._block = BLOCK
        if _shared_bytes(BLOCK, lattice.levels) > SHARED_BYTES:
            self._block = SMALL_BLOCK
            self.fallbacks.append(f"{lattice.levels} levels do not fit the published block's shared memory")
        self.settings |= {"kernel": "cuda, published scheme", "block": list(self._block)}
        height, width = lattice.shape
        self._across = -(-width // (2 * self._block[0]))
        self._blocks = self._across * -(-height // self._block[1])
        self._kernel = load_module("reference.cu", {}, "--use_fast_math").get_function("redraw")
        self._image = cupy.asarray(lattice.start(seed).astype(np.int32))
        # A GPU flushes smaller rates to zero, whose logarithm would spoil every weight.
        self._rates = cupy.asarray(np.maximum(lattice.rates, np.finfo(np.float32).tiny).astype(np.float32))
        self._random = cupy.random.default_rng(seed)

    def host_array(self, samples: int) -> NDArray:
        return np.zeros((samples, *self.lattice.shape), np.int32)

    def draw(self, out: NDArray, thinning: int) -> None:
        """Samples stay on the GPU until the last is drawn, and then go to ordinary memory in one copy."""
        lattice, block = self.lattice, self._block
        model = (*map(np.int32, (*lattice.shape, lattice.levels)), np.float32(lattice.coupling))
        count, shared_bytes = self._blocks * block[0] * block[1], _shared_bytes(block, lattice.levels)
        samples = cupy.empty(out.shape, np.int32)
        for index in range(len(out)):
            for _ in range(thinning):
                uniforms = self._random.uniform(0, 1, count, dtype=np.float32)
                place = np.int32(self.iterations % 2), np.int32(self._across)
                arguments = (self._image, self._rates, uniforms, *model, *place)
                self._kernel((self._blocks,), block, arguments, shared_mem=shared_bytes)
                self.iterations += 1
            samples[index] = self._image
        samples.get(out=out)
