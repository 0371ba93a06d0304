#!/usr/bin/env bats
# shellcheck disable=SC2016 # Variables in single quotes are meant for the command that gets them.

# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "horovod.sbatch passes on options, and checks the launch before it trains" {
    echoing 'my python'
    run -0 --separate-stderr template horovod --cache data --stats stats -- 'my python' "$ODD"
    [ "$output" = $'[-m][stoker.runtime.training.launch_check]\n'"[$ODD]" ]
    [ -s stats ]
}

@test "horovod.sbatch needs a command after a pack" {
    needs_a_command stoker_stage_horovod template horovod pack
}
