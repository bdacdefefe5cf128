"""What both GPU samplers need of CuPy."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cupy

from whichgpu.workloads.ising.chain import Chain
from whichgpu.workloads.ising.model import Lattice


def load_module(name: str, defines: Mapping[str, object], *options: str) -> Any:
    """Compile a .cu file of this package. CuPy keeps the result on disk."""
    header = "".join(f"#define {key} {value}\n" for key, value in defines.items())
    source = Path(__file__).with_name(name).read_text(encoding="utf-8")
    return cupy.RawModule(code=header + source, options=("--std=c++17", *options))


class CudaChain(Chain):
    def __init__(self, lattice: Lattice) -> None:
        super().__init__(lattice)
        # CuPy pools memory by stream, so what an earlier chain freed would never be used again.
        cupy.get_default_memory_pool().free_all_blocks()
        self.settings["cupy"] = cupy.__version__

    def gpu_memory_gb(self) -> float:
        """CuPy's pool gives nothing back unasked, so its size is the peak."""
        return cupy.get_default_memory_pool().total_bytes() / 1e9
