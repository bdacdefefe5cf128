"""Captures a whole training step, its collectives included, as one CUDA graph."""

from collections.abc import Callable

import torch
import torch.distributed as dist


def describe(error: BaseException) -> str:
    """An error in one line, for the list of fallbacks."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200]}"


def capture(step: Callable[[], None], distributed: bool) -> torch.cuda.CUDAGraph | str:
    """The graph of `step`, which has been warmed up on the current stream, or why there is none.

    Either every rank gets a graph or none does.
    """
    graph = torch.cuda.CUDAGraph()
    failure = None
    try:
        # NCCL's watchdog thread polls events meanwhile, which the default mode counts as an error.
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"):
            step()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        failure = describe(error)
        # A capture that ends badly leaves the generator believing that it is still being captured.
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        generator.graphsafe_set_state(generator.clone_state())
    if distributed:
        failures = torch.tensor(int(failure is not None), device="cuda")
        dist.all_reduce(failures)
        if failures.item():
            return failure or "the capture failed on another rank"
    return failure or graph
