#!/bin/bash
# Stages a pack on every node, and trains on it with an unchanged script:
#   sbatch train.sbatch PACK COMMAND...
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=1:00:00
set -euo pipefail
# shellcheck source=scripts/stoker.sh
source "$(stoker shell-lib)"

# export STOKER_SITE=my-cluster.yaml STOKER_LOCAL='$SLURM_TMPDIR'
stoker_stage --mount "$1" -- "${@:2}"
