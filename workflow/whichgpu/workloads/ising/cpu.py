"""The sampler for CPUs, in Numba. `planes` describes its layout and random numbers."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import uint8, uint32, uint64
from numpy.typing import NDArray

from whichgpu.workloads.ising.chain import Chain
from whichgpu.workloads.ising.model import Lattice
from whichgpu.workloads.ising.planes import GROUP, MARGIN, philox_key, plane_shape, split
from whichgpu.workloads.ising.table import BYTE_VALUES, UNDECIDED, Table, build_table

# With fewer, waking a thread for each iteration costs more than it saves.
SITES_A_THREAD = 2**18
# Compiled code does not see Ctrl-C, so it returns to Python after this many sites.
SITES_A_CALL = 2**24
UNDECIDED_IN_WORD = uint64(UNDECIDED * 0x0101010101010101)


def _compiled(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # Numba found no folder that it can write its cache in.
        return numba.njit(function, nogil=True, error_model="numpy")


@_compiled
def philox(a: Any, b: Any, c: Any, d: Any, key0: Any, key1: Any) -> tuple[Any, Any, Any, Any]:
    """Philox4x32-10 (Salmon et al., 2011). The words are held in uint64, which LLVM vectorises well."""
    low, half = uint64(0xFFFFFFFF), uint64(32)
    for _ in range(10):
        first, second = (a & low) * uint64(0xD2511F53), (c & low) * uint64(0xCD9E8D57)
        a, b, c, d = (second >> half) ^ b ^ key0, second, (first >> half) ^ d ^ key1, first
        key0, key1 = key0 + uint64(0x9E3779B9), key1 + uint64(0xBB67AE85)
    return a & low, b & low, c & low, d & low


@_compiled
def _random_bytes(words: NDArray, y: int, iteration: int, key0: Any, key1: Any) -> None:
    for group in range(len(words) // 2):
        a, b, c, d = philox(uint64(group), uint64(y), uint64(iteration), uint64(iteration >> 32), key0, key1)
        words[2 * group] = a | b << uint64(32)
        words[2 * group + 1] = c | d << uint64(32)


@_compiled
def _uniform(byte: int, column: int, y: int, iteration: int, key0: Any, key1: Any) -> float:
    rest = philox(uint64(column), uint64(y), uint64(iteration), uint64(iteration >> 32 | 1 << 31), key0, key1)
    return (byte + (rest[0] >> uint64(16) | uint64(1)) / 2.0**16) / BYTE_VALUES


@_compiled
def _level(
    uniform: float, log_rate: float, count: int, total: int, gamma: float, lgammas: NDArray, work: NDArray
) -> int:
    """A draw in full, for a site with `count` neighbours that add up to `total`. See Lattice.conditional."""
    nearest = int(total / max(count, 1) + 0.5)
    least_strain = (count * nearest - 2 * total) * nearest
    peak = -math.inf
    for k in range(len(work)):
        work[k] = k * log_rate - lgammas[k] - gamma * ((count * k - 2 * total) * k - least_strain)
        peak = max(peak, work[k])
    cumulative = 0.0
    for k in range(len(work)):
        if work[k] - peak > -37:  # Less than this is lost in a float64 sum.
            cumulative += math.exp(work[k] - peak)
        work[k] = cumulative
    level = 0
    for k in range(len(work) - 1):
        level += work[k] <= uniform * cumulative
    return level


@_compiled
def _look_up(
    row: NDArray,
    other: NDArray,
    y: int,
    side: int,
    first: NDArray,
    random: NDArray,
    entries: NDArray,
    at: NDArray,
) -> None:
    # Two loops, since the first can be vectorised and the second can't.
    up, down, beside = other[y - 1, 1:], other[y + 1, 1:], other[y, 1 + side :]
    level, first, random, row = other[y, 1:], first[1:], random[1:], row[1:]
    for i in range(len(at)):
        at[i] = uint32(uint8(first[i] + up[i] + down[i] + level[i] + beside[i])) << 8 | random[i]
    for i in range(len(at)):
        row[i] = entries[at[i]]


@_compiled
def _list_undecided(row: NDArray, columns: NDArray) -> int:
    """Write down where a row is undecided, looking at eight sites at a time, and say how often."""
    found = 0
    for word, levels in enumerate(row.view(np.uint64)):
        marks = levels & UNDECIDED_IN_WORD
        while marks:
            columns[found] = 8 * word + (trailing_zeros(marks) >> uint64(3))
            marks &= marks - uint64(1)
            found += 1
    return found


@_compiled
def _sweep(planes: NDArray, model: tuple, rows: tuple[int, int], iterations: tuple[int, int]) -> None:
    """Run a range of iterations on a range of padded rows."""
    log_rates, first_rows, entries, lgammas, gamma, key0, key1 = model
    (height, width), pitch = log_rates.shape, planes.shape[2]
    words, at = np.empty(pitch // GROUP * 2, np.uint64), np.empty(pitch - 2, np.uint16)
    random, columns, work = words.view(np.uint8), np.empty(pitch, np.int64), np.empty(len(lgammas))
    for iteration in range(iterations[0], iterations[1]):
        colour = iteration & 1
        own, other = planes[colour], planes[1 - colour]
        for y in range(rows[0], rows[1]):
            odd = (y + colour) & 1
            side = 2 * odd - 1
            _random_bytes(words, y, iteration, key0, key1)
            if len(entries):
                _look_up(own[y], other, y, side, first_rows[colour, y], random, entries, at)
                found = _list_undecided(own[y], columns)
            else:
                found = (width + 1 - odd) // 2
                for site in range(found):
                    columns[site] = MARGIN // 2 + site
            for column in columns[:found]:
                i, j = y - MARGIN, 2 * column + odd - MARGIN
                count = (i > 0) + (i < height - 1) + (j > 0) + (j < width - 1)
                total = (
                    other[y - 1, column] + other[y + 1, column] + other[y, column] + other[y, column + side]
                )
                uniform = _uniform(random[column], column, y, iteration, key0, key1)
                own[y, column] = _level(
                    uniform, log_rates[i, j], count, np.int64(total), gamma, lgammas, work
                )


@_compiled
def _join(planes: NDArray, image: NDArray) -> None:
    for i in range(image.shape[0]):
        for j in range(image.shape[1]):
            image[i, j] = planes[(i + j) & 1, i + MARGIN, (j + MARGIN) >> 1]


class CpuChain(Chain):
    """Threads share each iteration by rows. The samples do not depend on how many there are."""

    step_updates = 1e7

    def __init__(self, lattice: Lattice, seed: int, threads: int, tabulate: bool = True) -> None:
        super().__init__(lattice)
        table = build_table(lattice) if tabulate else None
        if tabulate and table is None:
            self.fallbacks.append(
                f"{lattice.levels} levels are too many for a table: sites are drawn in full"
            )
        threads = max(1, min(threads, lattice.rates.size // SITES_A_THREAD, lattice.shape[0]))
        self.settings |= {"kernel": "numba, table" if table else "numba, every level", "threads": threads}
        table = table or Table(np.zeros(lattice.shape, np.uint8), np.empty(0, np.uint8))
        shape = plane_shape(*lattice.shape)
        self._planes = split(lattice.start(seed), shape)
        self._model = (
            lattice.log_rates,
            split(table.first_rows, shape),
            table.entries.ravel(),
            lattice.log_factorials,
            float(lattice.coupling),
            *philox_key(seed).astype(np.uint64),
        )
        self._strips = list(pairwise(MARGIN + lattice.shape[0] * i // threads for i in range(threads + 1)))
        self._pool = ThreadPoolExecutor(threads)

    def draw(self, out: NDArray, thinning: int) -> None:
        at_once = max(1, SITES_A_CALL // self._planes.size) if len(self._strips) == 1 else 1
        for image in out:
            for done in range(0, thinning, at_once):
                self._advance(min(at_once, thinning - done))
            _join(self._planes, image)

    def _advance(self, count: int) -> None:
        span = (self.iterations, self.iterations + count)
        others = [
            self._pool.submit(_sweep, self._planes, self._model, rows, span) for rows in self._strips[1:]
        ]
        _sweep(self._planes, self._model, self._strips[0], span)
        for other in others:
            other.result()
        self.iterations += count

    def close(self) -> None:
        self._pool.shutdown()
