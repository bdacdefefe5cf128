"""torchvision's ConvNeXt on our own kernels: the same parameters, and the same function of them.

As under autocast, matrix products are bf16, and the weights and the residual stream stay fp32.
"""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.convnext import CNBlock, ConvNeXt

from whichgpu.workloads.convnext import depthwise, pointwise

# bf16 rounding gives about 1%, and a wrong tap or border tens of percent.
TOLERANCE = 0.05


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(
        saved: Any, x: Tensor, gain: Tensor, bias: Tensor, epsilon: float, dtype: torch.dtype
    ) -> Tensor:
        saved.save_for_backward(x, gain)
        saved.epsilon = epsilon
        return pointwise.norm(x, gain, bias, epsilon, dtype)

    @staticmethod
    def backward(saved: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, gain = saved.saved_tensors
        sums = gain.new_zeros(2, len(gain))
        return (
            pointwise.norm_backward(x, gain, saved.epsilon, gradients[0].contiguous(), sums),
            *sums,
            None,
            None,
        )


class _Block(torch.autograd.Function):
    """Takes the weights in the order of CNBlock.parameters()."""

    @staticmethod
    def forward(saved: Any, x: Tensor, keep: Tensor, epsilon: float, *weights: Tensor) -> Tensor:
        scale, filters, filter_bias, gain, norm_bias, up, up_bias, down, down_bias = weights
        taps, up, down = depthwise.taps_of(filters), up.bfloat16(), down.bfloat16()
        mixed = depthwise.forward(x, taps, filter_bias)
        normed = pointwise.norm(mixed, gain, norm_bias, epsilon, torch.bfloat16).flatten(0, 2)
        hidden = normed @ up.T
        active = pointwise.gelu(hidden, up_bias)
        branch = active @ down.T
        saved.epsilon = epsilon
        saved.save_for_backward(
            x, keep, mixed, normed, hidden, active, branch, scale, taps, gain, up, up_bias, down, down_bias
        )
        return pointwise.join(branch, down_bias, scale, keep, x)

    @staticmethod
    def backward(saved: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, keep, mixed, normed, hidden, active, branch, *weights = saved.saved_tensors
        scale, taps, gain, up, up_bias, down, down_bias = weights
        d_out = gradients[0].contiguous()
        rows = [2, len(up_bias) // len(gain), 2, depthwise.GRADIENT_ROWS]
        join_sums, up_sums, norm_sums, filter_sums = gain.new_zeros(sum(rows), len(gain)).split(rows)

        d_branch = pointwise.join_backward(branch, down_bias, scale, keep, d_out, join_sums)
        d_down = (d_branch.T @ active).float()
        d_hidden = pointwise.gelu_backward(hidden, up_bias, d_branch @ down, up_sums)
        d_up = (d_hidden.T @ normed).float()
        d_mixed = pointwise.norm_backward(mixed, gain, saved.epsilon, d_hidden @ up, norm_sums)
        depthwise.add_weight_gradient(x, d_mixed, filter_sums)
        d_x = depthwise.input_gradient(d_mixed, taps, d_out)

        d_filters = depthwise.weight_of(filter_sums[:-1]), filter_sums[-1]
        d_linears = d_up, up_sums.flatten(), d_down, join_sums[1]
        return d_x, None, None, join_sums[0].view_as(scale), *d_filters, *norm_sums, *d_linears


def _norm(x: Tensor, layer: nn.LayerNorm, dtype: torch.dtype) -> Tensor:
    return _Norm.apply(x, layer.weight, layer.bias, layer.eps, dtype)


def _patches(x: Tensor, layer: Any) -> Tensor:
    """A convolution whose stride is its size is a matrix product over patches."""
    side = layer.stride[0]
    images, height, width = len(x), x.shape[1] // side, x.shape[2] // side
    if x.shape[1] % side or x.shape[2] % side:
        x = x[:, : height * side, : width * side]
    patches = x.reshape(images, height, side, width, -1).transpose(2, 3).reshape(images, height, width, -1)
    weight = layer.weight.permute(0, 2, 3, 1).flatten(1)
    return nn.functional.linear(patches.bfloat16(), weight.bfloat16(), layer.bias.bfloat16())


def _blocks(model: nn.Module) -> list[CNBlock]:
    return [module for module in model.modules() if isinstance(module, CNBlock)]


class FusedConvNeXt(nn.Module):
    """For training only: it always drops blocks."""

    def __init__(self, model: ConvNeXt) -> None:
        super().__init__()
        self.model = model
        survival = [[1.0 - block.stochastic_depth.p] for block in _blocks(model)]
        # Not a buffer, which DDP would broadcast at every step.
        self.survival = torch.tensor(survival, device=next(model.parameters()).device)

    def draw_keeps(self, images: int) -> Tensor:
        """Stochastic depth: for each block and image, zero or one over the block's chance of survival."""
        return torch.bernoulli(self.survival.expand(-1, images).contiguous()) / self.survival

    def forward(self, images: Tensor, keeps: Tensor | None = None) -> Tensor:
        keep: Iterator[Tensor] = iter(self.draw_keeps(len(images)) if keeps is None else keeps)
        stem, *layers = self.model.features
        x = _norm(_patches(images.permute(0, 2, 3, 1), stem[0]), stem[1], torch.float32)
        for layer in layers:
            if isinstance(layer[0], CNBlock):
                for block in layer:
                    x = _Block.apply(x, next(keep), block.block[2].eps, *block.parameters())
            else:
                x = _patches(_norm(x, layer[0], torch.bfloat16), layer[1]).float()
        return self.model.classifier(x.mean((1, 2))[:, :, None, None])


class _GivenDepth(nn.Module):
    """Stochastic depth whose draws are given."""

    def __init__(self, keep: Tensor) -> None:
        super().__init__()
        self.keep = keep

    def forward(self, x: Tensor) -> Tensor:
        return x * self.keep.view(-1, 1, 1, 1)


def errors_against_torchvision(model: ConvNeXt, images: Tensor) -> dict[str, float]:
    """The relative errors of the logits and of every gradient, against fp32, with one block from each stage.

    The weights are drawn anew: at the real start a block adds a millionth, and a wrong one would pass.
    """
    model = copy.deepcopy(model)
    for stage in model.features[1::2]:
        del stage[1:]
    names, weights = zip(*model.named_parameters(), strict=True)
    for weight in weights:
        nn.init.normal_(weight, std=weight[0].numel() ** -0.5)
    fused = FusedConvNeXt(model)
    keeps = torch.rand(len(fused.survival), len(images), device=images.device) + 0.5
    keeps[:, 1::3] = 0
    for block, keep in zip(_blocks(model), keeps, strict=True):
        block.stochastic_depth = _GivenDepth(keep)

    logits = fused(images, keeps)
    push = torch.randn_like(logits)
    found = [logits.detach(), *torch.autograd.grad(logits, weights, push)]
    with torch.backends.cudnn.flags(enabled=False):  # It would spend seconds choosing kernels for one use.
        logits = model(images.float())
        expected = [logits.detach(), *torch.autograd.grad(logits, weights, push)]
    pairs = zip(["logits", *names], found, expected, strict=True)
    return {name: ((ours - theirs).norm() / theirs.norm()).item() for name, ours, theirs in pairs}


def fuse(model: ConvNeXt, images: Tensor) -> FusedConvNeXt:
    """Compile the kernels for batches like `images`, and raise unless they agree with PyTorch."""
    for name, error in errors_against_torchvision(model, images).items():
        if not error < TOLERANCE:
            raise RuntimeError(f"{name} differs from PyTorch's by {error:.0%}")
    for block in _blocks(model):
        filters = block.block[0].weight
        filters.data = depthwise.weight_of(depthwise.taps_of(filters.data))
    return FusedConvNeXt(model)
