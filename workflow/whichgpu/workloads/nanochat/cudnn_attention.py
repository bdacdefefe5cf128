"""cuDNN's attention through its own front end, since PyTorch does not pass it a window."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import cudnn
import torch
from torch import Tensor


@cache
def _handle() -> int:
    return cudnn.create_handle()


class _Graph:
    """One cuDNN operation, planned for tensors laid out like `inputs` and `outputs`."""

    def __init__(
        self, operation: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], **options: Any
    ) -> None:
        fp32 = cudnn.data_type.FLOAT
        self.graph = cudnn.pygraph(
            io_data_type=cudnn.data_type.BFLOAT16,
            intermediate_data_type=fp32,
            compute_data_type=fp32,
            handle=_handle(),
        )
        self.slots = [self.graph.tensor(each.shape, each.stride(), each.dtype) for each in inputs]
        results = getattr(self.graph, operation)(*self.slots, **options)
        for slot, each in zip(results, outputs, strict=True):
            slot.set_output(True).set_dim(each.shape).set_stride(each.stride()).set_data_type(each.dtype)
            self.slots.append(slot)
        self.graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        self.workspace_bytes = self.graph.get_workspace_size()

    def __call__(self, *tensors: Tensor) -> None:
        """The inputs, then the outputs."""
        workspace = tensors[0].new_empty(max(1, self.workspace_bytes), dtype=torch.uint8)
        cudnn.set_stream(_handle(), torch.cuda.current_stream().cuda_stream)
        self.graph.execute(dict(zip(self.slots, tensors, strict=True)), workspace, _handle())


class CudnnAttention:
    """For contiguous bf16 tensors of the shape of `like`."""

    def __init__(self, like: Tensor, window: int) -> None:
        batch, sequence, heads, size = like.shape
        self.statistics = like.new_empty((batch, heads, sequence, 1), dtype=torch.float32)
        options: dict[str, Any] = {"attn_scale": size**-0.5, "use_causal_mask": True}
        if window + 1 < sequence:
            options["sliding_window_length"] = window + 1  # cuDNN counts the query's own key
        layout = like.transpose(1, 2)
        self.forward = _Graph("sdpa", [layout] * 3, [layout, self.statistics], generate_stats=True, **options)
        self.backward = _Graph("sdpa_backward", [*[layout] * 5, self.statistics], [layout] * 3, **options)

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        result, statistics = torch.empty_like(q), torch.empty_like(self.statistics)
        self.forward(q, k, v, result, statistics)
        return result, partial(self._gradients, [q, k, v, result], statistics)

    def _gradients(self, saved: list[Tensor], statistics: Tensor, dy: Tensor) -> list[Tensor]:
        gradients = [torch.empty_like(saved[0]) for _ in range(3)]
        self.backward(*saved, dy.contiguous(), statistics, *gradients)
        return gradients
