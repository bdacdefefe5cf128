# mypy: disable-error-code="no-untyped-def"
"""Triton kernels for what lies between a block's matrix products. They compute in fp32.

Each makes one pass over a contiguous matrix with a row for each pixel. A backward kernel sums the gradients
of its biases and gains in that same pass, where torch.compile would read the matrix again, and adds them to
zeroed vectors.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor


class Tuning(NamedTuple):
    tile: int
    """The elements that a program holds at once."""
    warps: int
    programs: int = 65_535
    """Roughly the most to launch. Those that sum end in atomic additions, so few take many tiles each."""


TUNING = {
    "_norm": Tuning(1024, 1),
    "_norm_backward": Tuning(1024, 2, 792),
    "_gelu": Tuning(2048, 4),
    "_gelu_backward": Tuning(2048, 4, 1056),
    "_join": Tuning(1024, 4),
    "_join_backward": Tuning(1024, 4, 1056),
}
TILE_COLUMNS = 128


@triton.jit
def _columns(COLUMNS: tl.constexpr):
    return tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)


@triton.jit
def _tile(step, rows, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """The offsets and mask of this program's tile. The grid's third axis picks a part of the matrix."""
    row = (step * tl.num_programs(1) + tl.program_id(1)) * ROWS + tl.arange(0, ROWS)[:, None]
    column = _columns(COLUMNS)[None, :]
    return (tl.program_id(2) * rows + row).to(tl.int64) * WIDTH + column, (row < rows) & (column < WIDTH)


@triton.jit
def _load(matrix, at, inside):
    return tl.load(matrix + at, mask=inside, other=0.0).to(tl.float32)


@triton.jit
def _vector(vector, at, WIDTH: tl.constexpr, COLUMNS: tl.constexpr):
    """In the shape of the tile `at`, so that it gets the tile's layout and skips shared memory."""
    column = tl.broadcast_to(_columns(COLUMNS)[None, :], at.shape)
    return _load(vector, column, column < WIDTH)


@triton.jit
def _add_column_sums(vector, tile, WIDTH: tl.constexpr, COLUMNS: tl.constexpr):
    column = _columns(COLUMNS)
    tl.atomic_add(vector + column, tl.sum(tile, 0), mask=column < WIDTH, sem="relaxed")


@triton.jit
def _standardise(x, inside, epsilon, WIDTH: tl.constexpr):
    centred = tl.where(inside, x - tl.sum(x, 1)[:, None] / WIDTH, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 1)[:, None] / WIDTH + epsilon)
    return centred * scale, scale


@triton.jit
def _normal(x):
    """Normal distribution and density from one exponential, to 1e-7 (Abramowitz and Stegun, 26.2.17)."""
    density = 0.3989422804 * tl.exp(-0.5 * x * x)
    t = 1.0 / (1.0 + 0.2316419 * tl.abs(x))
    series = 0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429)))
    tail = density * t * series
    return tl.where(x < 0, tail, 1.0 - tail), density


@triton.jit
def _norm(
    x, gain, bias, out, epsilon, rows, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    STEPS: tl.constexpr,
):  # fmt: skip
    for step in range(STEPS):
        at, inside = _tile(step, rows, WIDTH, ROWS, COLUMNS)
        unit, _scale = _standardise(_load(x, at, inside), inside, epsilon, WIDTH)
        tl.store(
            out + at,
            unit * _vector(gain, at, WIDTH, COLUMNS) + _vector(bias, at, WIDTH, COLUMNS),
            mask=inside,
        )


@triton.jit
def _norm_backward(
    x, gain, gradient, out, gain_sum, bias_sum, epsilon, rows, WIDTH: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr, STEPS: tl.constexpr,
):  # fmt: skip
    gains = tl.zeros((ROWS, COLUMNS), tl.float32)
    biases = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(STEPS):
        at, inside = _tile(step, rows, WIDTH, ROWS, COLUMNS)
        g = _load(gradient, at, inside)
        unit, scale = _standardise(_load(x, at, inside), inside, epsilon, WIDTH)
        gains += g * unit
        biases += g
        g *= _vector(gain, at, WIDTH, COLUMNS)
        shared = (tl.sum(g, 1)[:, None] + unit * tl.sum(g * unit, 1)[:, None]) / WIDTH
        tl.store(out + at, (g - shared) * scale, mask=inside)
    _add_column_sums(gain_sum, gains, WIDTH, COLUMNS)
    _add_column_sums(bias_sum, biases, WIDTH, COLUMNS)


@triton.jit
def _gelu(
    x, bias, out, rows, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STEPS: tl.constexpr
):
    for step in range(STEPS):
        at, inside = _tile(step, rows, WIDTH, ROWS, COLUMNS)
        value = _load(x, at, inside) + _vector(bias, at, WIDTH, COLUMNS)
        below, _density = _normal(value)
        tl.store(out + at, value * below, mask=inside)


@triton.jit
def _gelu_backward(
    x, bias, gradient, bias_sum, rows, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    STEPS: tl.constexpr,
):  # fmt: skip
    biases = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(STEPS):
        at, inside = _tile(step, rows, WIDTH, ROWS, COLUMNS)
        value = _load(x, at, inside) + _vector(bias, at, WIDTH, COLUMNS)
        g = _load(gradient, at, inside)
        below, density = _normal(value)
        g *= below + value * density
        biases += g
        tl.store(gradient + at, g, mask=inside)
    _add_column_sums(bias_sum, biases, WIDTH, COLUMNS)


@triton.jit
def _join(
    branch, bias, gain, keep, x, out, rows, WIDTH: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr, STEPS: tl.constexpr,
):  # fmt: skip
    for step in range(STEPS):
        at, inside = _tile(step, rows, WIDTH, ROWS, COLUMNS)
        value = (_load(branch, at, inside) + _vector(bias, at, WIDTH, COLUMNS)) * _vector(
            gain, at, WIDTH, COLUMNS
        )
        tl.store(out + at, _load(x, at, inside) + value * tl.load(keep + tl.program_id(2)), mask=inside)


@triton.jit
def _join_backward(
    branch, bias, gain, keep, gradient, out, gain_sum, bias_sum, rows,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STEPS: tl.constexpr,
):  # fmt: skip
    gains = tl.zeros((ROWS, COLUMNS), tl.float32)
    biases = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(STEPS):
        at, inside = _tile(step, rows, WIDTH, ROWS, COLUMNS)
        g = _load(gradient, at, inside) * tl.load(keep + tl.program_id(2))
        gains += g * (_load(branch, at, inside) + _vector(bias, at, WIDTH, COLUMNS))
        g *= _vector(gain, at, WIDTH, COLUMNS)
        biases += g
        tl.store(out + at, g, mask=inside)
    _add_column_sums(gain_sum, gains, WIDTH, COLUMNS)
    _add_column_sums(bias_sum, biases, WIDTH, COLUMNS)


def _launch(kernel, matrix: Tensor, *arguments: object, whole_rows: bool = False, parts: int = 1) -> None:
    """No tile spans two of the matrix's equal `parts`."""
    tile, warps, programs = TUNING[kernel.__name__]
    width = matrix.shape[-1]
    rows = matrix.numel() // width // parts
    columns = triton.next_power_of_2(width if whole_rows else min(width, TILE_COLUMNS))
    tile_rows = max(1, tile // columns)
    across, down = triton.cdiv(width, columns), triton.cdiv(rows, tile_rows)
    steps = triton.cdiv(down, max(1, programs // (across * parts)))
    grid = (across, triton.cdiv(down, steps), parts)
    kernel[grid](matrix, *arguments, rows, width, tile_rows, columns, steps, num_warps=warps)


def norm(x: Tensor, gain: Tensor, bias: Tensor, epsilon: float, dtype: torch.dtype) -> Tensor:
    out = torch.empty_like(x, dtype=dtype)
    _launch(_norm, x, gain, bias, out, epsilon, whole_rows=True)
    return out


def norm_backward(x: Tensor, gain: Tensor, epsilon: float, gradient: Tensor, sums: Tensor) -> Tensor:
    """`sums` has a row for the gain and a row for the bias."""
    out = torch.empty_like(x)
    _launch(_norm_backward, x, gain, gradient, out, *sums, epsilon, whole_rows=True)
    return out


def gelu(x: Tensor, bias: Tensor) -> Tensor:
    out = torch.empty_like(x)
    _launch(_gelu, x, bias, out)
    return out


def gelu_backward(x: Tensor, bias: Tensor, gradient: Tensor, bias_sum: Tensor) -> Tensor:
    """Overwrites `gradient`."""
    _launch(_gelu_backward, x, bias, gradient, bias_sum)
    return gradient


def join(branch: Tensor, bias: Tensor, gain: Tensor, keep: Tensor, x: Tensor) -> Tensor:
    """x + keep * gain * (branch + bias), with one `keep` an image."""
    out = torch.empty_like(x)
    _launch(_join, branch, bias, gain, keep, x, out, parts=len(keep))
    return out


def join_backward(
    branch: Tensor, bias: Tensor, gain: Tensor, keep: Tensor, gradient: Tensor, sums: Tensor
) -> Tensor:
    """The branch's gradient. `sums` has a row for the gain and a row for the bias."""
    out = torch.empty_like(branch)
    _launch(_join_backward, branch, bias, gain, keep, gradient, out, *sums, parts=len(keep))
    return out
