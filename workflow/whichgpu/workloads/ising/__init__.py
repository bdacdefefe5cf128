"""Gibbs sampling of a Poisson-Ising image of counts, after Sherman Lo's benchmark."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from whichgpu.workloads.contract import Context, Parameters, Runner, Workload


class IsingParameters(Parameters):
    scheme: Literal["reference", "tuned"] = "tuned"
    """`reference` is the published program's way of sampling; `tuned` draws from the same distribution."""
    size: PositiveInt = 2048
    """The image's height and width."""
    peak_rate: float = Field(default=0.9, gt=0, le=180)
    gamma: NonNegativeFloat = 0.8
    thinning: PositiveInt = 500
    """Iterations between samples."""


def _build(parameters: IsingParameters, context: Context) -> Runner:
    from whichgpu.workloads.ising.runner import IsingRunner

    return IsingRunner(parameters, context)


WORKLOAD = Workload(
    name="ising",
    title="Poisson-Ising",
    version=1,
    unit="updates",
    parameters=IsingParameters,
    build=_build,
    environment="ising",
    modules=("numpy", "numba"),
    gpu_modules=("cupy",),
    smoke={"size": 128, "thinning": 100},
    repeat_s=15,
)
