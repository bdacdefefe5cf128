"""Where a case runs: the device and scale, the GPUs, and each rank's CPUs."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from whichgpu.config import Machine
from whichgpu.errors import UserError
from whichgpu.machine.model import Fingerprint
from whichgpu.records import Device, Record, Scale


class Placement(NamedTuple):
    device: Device
    scale: Scale


def choose(
    machine: Machine, fingerprint: Fingerprint | None, scale: Scale | None = None, local: bool = True
) -> Placement:
    """The device and scale for a machine. Only `local` with no NVIDIA device falls back to a smoke run.

    A cluster machine needs no fingerprint: its entry alone decides.
    """
    device = machine.device
    if local and fingerprint is not None and device != "cpu" and not fingerprint.gpus:
        if fingerprint.gpu_problem or device or machine.gpu:
            raise UserError(f"{_no_gpu(fingerprint)} To measure on CPUs, give the machine 'device: cpu'.")
        return Placement("cpu", scale or machine.scale or "smoke")
    return Placement(device or "cuda", scale or machine.scale or ("smoke" if device == "cpu" else "full"))


def _no_gpu(fingerprint: Fingerprint) -> str:
    if fingerprint.gpu_problem:
        return f"The NVIDIA GPU here can't be used: {fingerprint.gpu_problem.rstrip('.')}."
    return "There is no NVIDIA GPU here."
