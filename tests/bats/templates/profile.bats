#!/usr/bin/env bats
# shellcheck disable=SC2016 # Variables in single quotes are meant for the command that gets them.

# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

export SLURM_RESTART_COUNT=2

@test "profile.sbatch records in a folder for the job's run, advises, and keeps the status" {
    SLURM_JOB_ID=7 run -3 --separate-stderr template profile --cache data --stats stats -- \
        sh -c 'cat data/file; echo "$0"; exit 3' "$ODD"
    [ "${lines[0]} ${lines[1]}" = "hello $ODD" ]
    [[ ${lines[2]} == "The job took "* ]]
    [ -s stats ]
    compgen -G 'profiles/7-2/*.darshan'
}

@test "profile.sbatch needs a command" {
    SLURM_JOB_ID=7 needs_a_command stoker_profile template profile
}
