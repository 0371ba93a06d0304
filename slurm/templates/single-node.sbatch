#!/bin/bash
# Trains on one node, with the data on its local storage and an unchanged script:
#   sbatch single-node.sbatch --cache DATASET -- python train.py
# The options are those of `stoker run`. `PACK COMMAND...` is short for `--mount PACK -- COMMAND...`.
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=2
##SBATCH --gpus-per-node=1
#SBATCH --time=1:00:00
set -euo pipefail
# shellcheck source=scripts/stoker.sh
source "$(stoker shell-lib)"

# export STOKER_SITE=my-cluster.yaml STOKER_LOCAL='$SLURM_TMPDIR'
# export STOKER_PACKS=$SCRATCH/packs # So that --cache is fast from the second job on.
stoker_stage "$@"
