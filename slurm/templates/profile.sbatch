#!/bin/bash
# Records the I/O of every rank of an unchanged script, and says what to fix:
#   sbatch profile.sbatch [OPTION]... -- COMMAND...
# The options are those of `stoker run`, such as --cache DATASET.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=0:30:00
# The ranks get SIGTERM this many seconds before the limit, so that their logs can be written.
#SBATCH --signal=B:USR1@120
set -euo pipefail
# shellcheck source=scripts/stoker.sh
source "$(stoker shell-lib)"

# Every node must see this folder.
out=profiles/$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
status=0
stoker_profile "$out" "$@" || status=$?
# The job keeps its own status, even if a full disk has left no logs.
stoker advise "$out" || true
exit "$status"
