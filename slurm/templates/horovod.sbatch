#!/bin/bash
# Spreads the data over the nodes, and starts a Horovod training with one rank for each task:
#   sbatch --nodes=8 horovod.sbatch --cache DATASET -- python train.py
# The options are those of `stoker run`. `PACK COMMAND...` is short for `--mount PACK -- COMMAND...`.
#SBATCH --nodes=2
# Ask for as many tasks as GPUs.
#SBATCH --ntasks-per-node=1
##SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --time=1:00:00
set -euo pipefail
# shellcheck source=scripts/stoker.sh
source "$(stoker shell-lib)"

# export STOKER_SITE=my-cluster.yaml STOKER_LOCAL='$SLURM_TMPDIR'
# export STOKER_PACKS=$SCRATCH/packs # So that --cache is fast from the second job on.
stoker_stage_horovod "$@"
