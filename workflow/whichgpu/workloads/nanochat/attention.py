"""Causal attention over a window: the kernels that can do it, and the choice of the fastest that is right.

Tensors are (batch, sequence, heads, head size). Query t sees keys t - window to t.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

Backward = Callable[[Tensor], Sequence[Tensor]]
Attention = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Backward]]
"""Gives the result, and the function from its gradient to those of q, k and v."""

FASTEST_FIRST = ("cudnn", "flash", "masked")
TOLERANCE = 0.02  # bf16 rounding gives under 0.01


def _masked(q: Tensor, k: Tensor, v: Tensor, window: int) -> Tensor:
    seen = torch.ones(q.shape[1], q.shape[1], dtype=torch.bool, device=q.device).tril().triu(-window)
    q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, seen).transpose(1, 2).contiguous()


def _flash(q: Tensor, k: Tensor, v: Tensor, window: int) -> Tensor:
    """The FlashAttention 2 inside PyTorch, whose public interface has no window."""
    length = q.shape[1]
    return torch.ops.aten._flash_attention_forward(
        q, k, v, None, None, length, length, 0.0, True, False, window_size_left=window, window_size_right=0
    )[0]


def _by_autograd(kernel: Callable[..., Tensor], *inputs: Tensor) -> tuple[Tensor, Backward]:
    leaves = [each.detach().requires_grad_() for each in inputs]
    with torch.enable_grad():
        result = kernel(*leaves)
    return result.detach(), lambda dy: [each.contiguous() for each in torch.autograd.grad(result, leaves, dy)]


def build(name: str, like: Tensor, window: int) -> Attention:
    if name == "cudnn":
        from whichgpu.workloads.nanochat.cudnn_attention import CudnnAttention

        return CudnnAttention(like, window)
    return partial(_by_autograd, partial({"flash": _flash, "masked": _masked}[name], window=window))


def error(attention: Attention, like: Tensor, window: int) -> float:
    """The largest relative error of the result and the gradients, on the last head of the last sequence."""
    generator = torch.Generator(like.device).manual_seed(0)
    q, k, v, dy = (torch.empty_like(like).normal_(generator=generator) for _ in range(4))
    # Each query favours the keys on both sides of its window's far edge, so an edge that is off by one shows.
    q = (q + k.roll(window, 1) + k.roll(window + 1, 1)) / 2
    result, backward = attention(q, k, v)
    right, right_backward = build("masked", like, window)(*(each[-1:, :, -1:].float() for each in (q, k, v)))
    pairs = zip([result, *backward(dy)], [right, *right_backward(dy[-1:, :, -1:].float())], strict=True)
    return torch.stack([(got[-1:, :, -1:] - want).norm() / want.norm() for got, want in pairs]).max().item()


def choose(wanted: str, like: Tensor, window: int, fallbacks: list[str]) -> tuple[str, Attention]:
    """The wanted kernel, or the next that works. Each one that is given up is noted in `fallbacks`."""
    first = FASTEST_FIRST.index(wanted) if wanted != "auto" else 0 if like.is_cuda else -1
    for name in FASTEST_FIRST[first:-1]:
        try:
            attention = build(name, like, window)
            if (found := error(attention, like, window)) < TOLERANCE:
                return name, attention
            reason = f"its result was off by {found:.0%}"
        except torch.OutOfMemoryError:
            raise
        except Exception as failure:  # each library has its own ways to say that it can't
            reason = f"{type(failure).__name__}: {str(failure).strip().partition(chr(10))[0][:200]}"
        fallbacks.append(f"{name} attention over {window} keys: {reason}")
    return "masked", build("masked", like, window)
