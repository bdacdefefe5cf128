"""Matrix products, on operands as they are or cast to fp8 with one dynamic scale a tensor."""

from typing import NamedTuple

import torch
from torch import Tensor

from whichgpu.workloads.nanochat import stages

SMALLEST_PEAK = 1e-12  # a tensor of zeros still needs a finite scale


class Matrix(NamedTuple):
    data: Tensor
    scale: Tensor | None = None


class Operand(NamedTuple):
    """A matrix and its transpose. An fp8 product needs both factors contiguous along the summed axis."""

    rows: Matrix
    columns: Matrix


def product(a: Matrix, b: Matrix, fast_sum: bool = False) -> Tensor:
    """a · bᵀ. `fast_sum` leaves an fp8 sum in the tensor cores' precision, as nanochat does going forward."""
    if a.scale is None or b.scale is None:
        return a.data @ b.data.T
    if not a.data.is_cuda:
        return (a.data.float() * a.scale) @ (b.data.float() * b.scale).T
    return torch._scaled_mm(
        a.data, b.data.T, a.scale, b.scale, out_dtype=torch.bfloat16, use_fast_accum=fast_sum
    )


class PlainOperands:
    """Operands in the activations' own type."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def value(self, x: Tensor, peak: Tensor | None = None) -> Operand:
        """Of an input or a weight. `peak` is its absolute maximum, where that is known."""
        x = x.to(self.dtype)
        return Operand(Matrix(x), Matrix(x.T))

    def gradient(self, dy: Tensor, peak: Tensor | None = None) -> Operand:
        return self.value(dy)

    def squared_relu(self, u: Tensor) -> Operand:
        return self.value(stages.squared_relu(u))

    def squared_relu_gradient(self, dy: Tensor, u: Tensor) -> Operand:
        return self.gradient(stages.squared_relu_gradient(dy, u))


class Fp8Operands(PlainOperands):
    """e4m3 for inputs and weights, e5m2 for gradients."""

    def value(self, x: Tensor, peak: Tensor | None = None) -> Operand:
        return _cast(x, torch.float8_e4m3fn, peak)

    def gradient(self, dy: Tensor, peak: Tensor | None = None) -> Operand:
        return _cast(dy, torch.float8_e5m2, peak)

    def squared_relu(self, u: Tensor) -> Operand:
        return _cast(u, torch.float8_e4m3fn, formula="squared_relu")

    def squared_relu_gradient(self, dy: Tensor, u: Tensor) -> Operand:
        return _cast(dy, torch.float8_e5m2, formula="squared_relu_gradient", u=u)


def _cast(
    x: Tensor, dtype: torch.dtype, peak: Tensor | None = None, formula: str = "", u: Tensor | None = None
) -> Operand:
    """x in fp8; or the stage named `formula`, of x and u, which a GPU then never stores in bf16."""
    if x.is_cuda:
        from whichgpu.workloads.nanochat import fp8_kernels

        rows, columns, scale = fp8_kernels.cast(x.contiguous(), u, formula, peak, dtype, SMALLEST_PEAK)
    else:
        if formula:
            x = getattr(stages, formula)(*([x] if u is None else [x, u]))
        largest = torch.finfo(dtype).max
        scale = (x.abs().amax() if peak is None else peak).clamp(min=SMALLEST_PEAK) / largest
        rows = (x / scale).clamp(-largest, largest).to(dtype)
        columns = rows.T
    return Operand(Matrix(rows, scale), Matrix(columns, scale))
