"""Triton kernels that cast a matrix to fp8 in both layouts from one read, the activation included."""

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE_ROWS, TILE_COLUMNS, TILE_WARPS = 64, 128, 4
PEAK_BLOCK, PEAK_WARPS = 16384, 8


@triton.jit
def _values(x_pointer, u_pointer, offsets, inside, FORMULA: tl.constexpr):  # type: ignore[no-untyped-def]
    x = tl.load(x_pointer + offsets, inside, other=0).to(tl.float32)
    if FORMULA == "squared_relu":
        x = tl.where(x < 0, 0, x * x)
    elif FORMULA == "squared_relu_gradient":
        u = tl.load(u_pointer + offsets, inside, other=0).to(tl.float32)
        x = tl.where(u < 0, 0, 2 * u * x)
    return x


@triton.jit
def _find_peak(  # type: ignore[no-untyped-def]
    x_pointer, u_pointer, peak_pointer, size, FORMULA: tl.constexpr, BLOCK: tl.constexpr
):
    # Last block first: the end of the matrix is still in L2 from its producer, and its start stays there
    # for the cast.
    offsets = (tl.num_programs(0) - 1 - tl.program_id(0)).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    values = _values(x_pointer, u_pointer, offsets, offsets < size, FORMULA)
    tl.atomic_max(peak_pointer, tl.max(tl.abs(values)), sem="relaxed")


@triton.jit
def _cast(  # type: ignore[no-untyped-def]
    x_pointer,
    u_pointer,
    peak_pointer,
    rows_pointer,
    columns_pointer,
    scale_pointer,
    height,
    width,
    LARGEST: tl.constexpr,
    SMALLEST_PEAK: tl.constexpr,
    FORMULA: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    column = tl.program_id(0).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    row = tl.program_id(1).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    inside = (row < height) & (column < width)
    values = _values(x_pointer, u_pointer, row * width + column, inside, FORMULA)
    peak = tl.maximum(tl.load(peak_pointer).to(tl.float32), SMALLEST_PEAK)
    cast = (values * (LARGEST / peak)).to(rows_pointer.dtype.element_ty)  # saturates
    tl.store(rows_pointer + row * width + column, cast, inside)
    tl.store(columns_pointer + column * height + row, cast, inside)
    if tl.program_id(0) + tl.program_id(1) == 0:
        tl.store(scale_pointer, peak / LARGEST)


def cast(
    x: Tensor, u: Tensor | None, formula: str, peak: Tensor | None, dtype: torch.dtype, smallest_peak: float
) -> tuple[Tensor, Tensor, Tensor]:
    """`formula` of contiguous x and u in fp8, its transpose, and the scale that restores both."""
    height, width = x.shape
    if peak is None:
        peak = x.new_zeros((), dtype=torch.float32)
        blocks = triton.cdiv(x.numel(), PEAK_BLOCK)
        _find_peak[(blocks,)](x, u, peak, x.numel(), formula, PEAK_BLOCK, num_warps=PEAK_WARPS)
    rows, columns = x.new_empty((height, width), dtype=dtype), x.new_empty((width, height), dtype=dtype)
    scale = x.new_empty((), dtype=torch.float32)
    constants = torch.finfo(dtype).max, smallest_peak, formula, TILE_ROWS, TILE_COLUMNS
    grid = triton.cdiv(width, TILE_COLUMNS), triton.cdiv(height, TILE_ROWS)
    _cast[grid](x, u, peak, rows, columns, scale, height, width, *constants, num_warps=TILE_WARPS)
    return rows, columns, scale
