import time

from whichgpu.pipeline.bootstrap import supply_base_packages

supply_base_packages(install=bool(workflow.deployment_settings.deployment_method))

from whichgpu.pipeline.run import Run

RUN = Run(workflow)
RULES = RUN.rules
BUILD = RULES.build


def before_probes(wildcards):
    """A Slurm job may get any node, so it takes its own fingerprint and waits for no other job."""
    machine = wildcards.task.partition("+")[0]
    return [] if RUN.request.cluster else [BUILD / f"fingerprints/{machine}.json"]


def before_measuring(wildcards):
    probes = [] if RUN.request.cluster else RUN.receipts("health")
    return probes or before_probes(wildcards)


def whole_machine():
    """Nothing runs beside a benchmark. On a cluster, Slurm sees to that."""
    return 1 if RUN.request.cluster else workflow.cores


def evidence(wildcards):
    """The records and what else the analysis reads, listed once the measuring is over."""
    for gathered in RUN.gathered:
        checkpoints.gather.get(run=gathered.name)
    now = time.time()
    # Snakemake stops at an input from the future, and reads braces as wildcards. The digest covers both.
    return [path for path in RULES.evidence() if path.stat().st_mtime < now and "{" not in str(path)]
