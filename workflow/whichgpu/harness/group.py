"""A torch workload's device and process group: NCCL on GPUs, Gloo on CPUs."""

from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from whichgpu.workloads.contract import Context


def join(context: Context, folder: Path, deadline_s: float) -> None:
    torch.set_num_threads(context.threads)
    if context.device == "cuda":
        torch.cuda.set_device(context.rank)
    if context.distributed:
        dist.init_process_group(
            "nccl" if context.device == "cuda" else "gloo",
            store=dist.FileStore(str(folder / "ranks"), context.ranks),
            rank=context.rank,
            world_size=context.ranks,
            timeout=timedelta(seconds=deadline_s),
            device_id=torch.device("cuda", context.rank) if context.device == "cuda" else None,
        )


def slowest(seconds: float) -> float:
    if not dist.is_initialized():
        return seconds
    value = torch.tensor(
        seconds, dtype=torch.float64, device="cuda" if dist.get_backend() == "nccl" else "cpu"
    )
    dist.all_reduce(value, dist.ReduceOp.MAX)
    return value.item()


def libraries(context: Context) -> dict[str, str]:
    """The versions of what torch has loaded, which its package's version does not tell."""
    if context.device != "cuda":
        return {}
    found = {"cuda": str(torch.version.cuda)}
    if context.distributed:
        found["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
    return found


def leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
