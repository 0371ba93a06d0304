# A starting point for a cluster. Copy it, edit it, and name the copy as `site` in config.yaml.
local: ${SLURM_TMPDIR:-${LOCAL_SCRATCH:-${TMPDIR:-/tmp}}}
mpi: pmi2                # what the MPICH in envs/train.yaml speaks; see `srun --mpi=list`
ranks_per_node: 1
cpus_per_rank: 4
memory: 16G
# partition: batch
# local_constraint: nvme
# sbatch: [--exclusive]
# python: /path/to/python
# setup: [module load tensorflow]
