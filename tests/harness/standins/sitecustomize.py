"""With this folder on PYTHONPATH, every process finds the stand-in workloads beside the real ones."""

import os
import sys

if os.environ.get("STANDIN_WORKFLOW"):
    sys.path.insert(0, os.environ["STANDIN_WORKFLOW"])
    import whichgpu.workloads

    whichgpu.workloads.__path__.append(os.environ["STANDIN_WORKLOADS"])
