"""Whether another process uses a GPU. In a container NVML's process ids are the host's, or are missing."""

from whichgpu.machine import host

# A CUDA context alone takes more than this. Utilisation without it is the afterglow of a finished process.
CONTEXT_GB = 0.1
BUSY_PERCENT = 20
# More than a desktop's display needs.
HELD_GB = 2


def in_use(processes: int | None, utilisation_percent: float | None, used_gb: float | None) -> bool:
    """Whether readings taken while we ran nothing show somebody's work."""
    working = (utilisation_percent or 0) >= BUSY_PERCENT and (used_gb is None or used_gb >= CONTEXT_GB)
    return bool(processes) or working or (used_gb or 0) >= HELD_GB


class Strangers:
    """Counts the processes on each GPU that are not this one or its descendants."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._own: set[int] = set()
        self._own_on_cuda = 0

    def count(self, listed: list[list[int] | None]) -> list[int | None]:
        everyone = {pid for pids in listed for pid in pids or []}
        if not everyone <= self._seen:
            self._seen |= everyone
            family = host.own_processes()
            self._own |= family
            self._own_on_cuda = sum(map(host.uses_cuda, family))
        if everyone & self._own:
            return [None if pids is None else len(set(pids) - self._own) for pids in listed]
        # The ids are from another namespace, so only their number tells.
        surplus = len(everyone) - max(self._own_on_cuda, len(listed))
        return [None if pids is None else max(0, min(surplus, len(pids) - 1)) for pids in listed]
