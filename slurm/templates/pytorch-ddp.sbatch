#!/bin/bash
# Spreads the data over the nodes, and starts a PyTorch DDP script through torchrun:
#   sbatch --nodes=8 pytorch-ddp.sbatch --cache DATASET -- train.py [ARGUMENT]...
# The options are those of `stoker run`. `PACK COMMAND...` is short for `--mount PACK -- COMMAND...`.
#SBATCH --nodes=2
# torchrun starts this many ranks on each node. Ask for as many GPUs.
#SBATCH --ntasks-per-node=1
##SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --time=1:00:00
set -euo pipefail
# shellcheck source=scripts/stoker.sh
source "$(stoker shell-lib)"

# export STOKER_SITE=my-cluster.yaml STOKER_LOCAL='$SLURM_TMPDIR' STOKER_SETUP='module load pytorch'
# export STOKER_PACKS=$SCRATCH/packs # So that --cache is fast from the second job on.
stoker_stage_torchrun "$@"
