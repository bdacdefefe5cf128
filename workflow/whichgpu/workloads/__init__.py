"""The workloads. Each is a module or package here with a `WORKLOAD`, and is found by that alone."""

import importlib
import pkgutil
from functools import cache

from whichgpu.workloads.contract import Workload


@cache
def registry() -> dict[str, Workload]:
    """Every workload, by name. Modules that start with an underscore are shared code and may be heavy."""
    names = [each.name for each in pkgutil.iter_modules(__path__) if not each.name.startswith("_")]
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    return {module.WORKLOAD.name: module.WORKLOAD for module in modules if hasattr(module, "WORKLOAD")}
