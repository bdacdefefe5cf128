"""Training ConvNeXt on ImageNet, after Sherman Lo's benchmark."""

from typing import Literal

from pydantic import PositiveInt

from whichgpu.workloads.contract import Context, Parameters, Runner, Workload


class ConvnextParameters(Parameters):
    scheme: Literal["reference", "tf32", "tuned"] = "tuned"
    model: str = "convnext_base"
    batch: PositiveInt = 64
    """Images a step on each GPU."""
    image_size: PositiveInt = 224
    classes: PositiveInt = 1000


def _build(parameters: ConvnextParameters, context: Context) -> Runner:
    from whichgpu.workloads.convnext.runner import ConvnextRunner

    return ConvnextRunner(parameters, context)


WORKLOAD = Workload(
    name="convnext",
    title="ConvNeXt on ImageNet",
    version=1,
    unit="images",
    parameters=ConvnextParameters,
    build=_build,
    environment="torch",
    modules=("torch", "torchvision", "timm"),
    smoke={"model": "convnext_tiny", "batch": 4, "image_size": 32, "classes": 10},
    several_gpus=True,
)
