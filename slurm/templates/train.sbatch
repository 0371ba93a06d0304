#!/bin/bash
# Serves the data from the nodes' own storage, and trains on it with an unchanged script:
#   sbatch train.sbatch --cache DATASET -- python train.py
# The options are those of `stoker run`. `PACK COMMAND...` is short for `--mount PACK -- COMMAND...`.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=1:00:00
set -euo pipefail
# shellcheck source=scripts/stoker.sh
source "$(stoker shell-lib)"

# export STOKER_SITE=my-cluster.yaml STOKER_LOCAL='$SLURM_TMPDIR'
# export STOKER_PACKS=$SCRATCH/packs # So that --cache is fast from the second job on.
stoker_stage "$@"
