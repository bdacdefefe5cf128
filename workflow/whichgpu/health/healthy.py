"""What healthy machines measure, and where each figure comes from."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from statistics import median

from whichgpu import store
from whichgpu.bundled import ROOT
from whichgpu.machine.catalogue import GpuSpec
from whichgpu.records import HealthRecord

SPECIFICATION = "NVIDIA's specification, as in whichgpu's catalogue"
# Cards of one model differ by about 8%, and a lower power limit or an older cuBLAS costs a little more.
FLOOR_OF_MEASURED = 0.75
# No card sustains its specification: power holds tensor rates to about two thirds of it, or to half.
MATRIX_FLOOR_OF_SPECIFIED = 0.35
MEMORY_FLOOR_OF_SPECIFIED = 0.55


@dataclass(frozen=True)
class Fabric:
    """The NVLink of an SXM board, which joins every pair of GPUs."""

    links: int
    bus_gb_s: float | None
    """All-reduce over 8 GPUs at large sizes, from public nccl-tests results."""


FABRICS = {
    "a100-sxm-80gb": Fabric(12, 235),
    "h100-sxm": Fabric(18, 480),
    "h200-sxm": Fabric(18, 473),
    "b200": Fabric(18, None),
}


@dataclass(frozen=True)
class Normal:
    floor: float
    """Below this a card is faulty."""
    measured: float | None
    text: str
    source: str


@cache
def shipped_checks() -> tuple[HealthRecord, ...]:
    """The health records that come with whichgpu and got "keep"."""
    ids = store.shipped_ids()
    paths = (ROOT / "results" / "records").glob("*/health.*.json")
    records = []
    for path in sorted(path for path in paths if path.name.split(".")[1] in ids):
        # The specification then stands in, and each finding names its source.
        with suppress(store.DamagedRecord):
            records.append(store.read(path))
    return tuple(each for each in records if isinstance(each, HealthRecord) and each.verdict == "keep")


def normal_rate(spec: GpuSpec, rate: str, unit: str) -> Normal | None:
    """Our own measurement of the variant where there is one; else a generous share of its specification."""
    by_card = {
        gpu.uuid_hash: value
        for record in shipped_checks()
        for gpu, rates in zip(record.fingerprint.gpus, record.evidence.gpus, strict=False)
        if gpu.variant == spec.gpu and (value := getattr(rates, rate))
    }
    if by_card:
        typical = median(by_card.values())
        floor = FLOOR_OF_MEASURED * typical
        source = f"whichgpu's health records of {len(by_card)} {spec.gpu} card{'s' * (len(by_card) > 1)}"
        return Normal(floor, typical, f"about {typical:,.0f} {unit}, and at least {floor:,.0f}", source)
    if (peak := getattr(spec, rate)) is None:
        return None
    share = MEMORY_FLOOR_OF_SPECIFIED if rate == "memory_gb_s" else MATRIX_FLOOR_OF_SPECIFIED
    text = f"at least {share * peak:,.0f} {unit}, which is {share:.0%} of the peak of {peak:,.0f}"
    return Normal(share * peak, None, text, SPECIFICATION)
