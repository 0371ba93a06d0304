#!/usr/bin/env bats
# shellcheck disable=SC2016 # Variables in single quotes are meant for the command that gets them.

# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "pytorch-ddp.sbatch passes on options, and gives torchrun the script" {
    echoing torchrun
    run -0 --separate-stderr template pytorch-ddp --cache data --stats stats -- train.py "$ODD"
    [[ $output == '[--nnodes=1]'*"[train.py][$ODD]" ]]
    [ -s stats ]
}

@test "pytorch-ddp.sbatch needs a command after a pack" {
    needs_a_command stoker_stage_torchrun template pytorch-ddp pack
}
