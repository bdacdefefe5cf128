"""What the Snakefile needs: the plan of a run, its commands, its environments and Slurm."""
