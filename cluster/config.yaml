# The profile behind `snakemake --profile cluster`. What a job asks for is in config/config.yaml.
executor: slurm
jobs: 100
software-deployment-method: conda
keep-going: true
rerun-incomplete: true
scheduler: greedy
latency-wait: 60
# All but Snakemake's source cache, which lies in the home folder.
shared-fs-usage: [input-output, persistence, software-deployment, sources, storage-local-copies]
# squeue needs no accounting database, and sees a cancelled job.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10
# A preempted job becomes a record, and the next run tops its set up.
slurm-no-requeue: true
slurm-pass-command-as-script: true
