#!/bin/bash
# Trains for as many jobs as it takes, with checkpoints in FOLDER on the shared file system:
#   sbatch checkpoint.sbatch FOLDER -- python train.py                      # uses stoker.checkpoint
#   sbatch checkpoint.sbatch --drain FOLDER -- python train.py --out {out}  # an unchanged script
# With --drain, {out} is FOLDER, and the script's saves and deletions reach it in the background.
# The options of `stoker run`, such as --cache DATASET, go anywhere before the --.
# The number after @ is the seconds that a step, a save and its drain get before the time limit.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
# shellcheck source=scripts/stoker.sh
source "$(stoker shell-lib)"

# export STOKER_SITE=my-cluster.yaml STOKER_LOCAL='$SLURM_TMPDIR'
# export STOKER_PACKS=$SCRATCH/packs # So that --cache is fast from the second job on.
stoker_resumable --max-requeues 20 "$@"
