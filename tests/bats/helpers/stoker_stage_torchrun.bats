#!/usr/bin/env bats
# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

PLACE='[--nnodes=1][--nproc-per-node=1][--node-rank=0][--master-addr=127.0.0.1][--master-port='

@test "stoker_stage_torchrun tells torchrun its place in the job, and then the script" {
    echoing torchrun
    run -0 stoker_stage_torchrun -- train.py "$ODD"
    [[ $output == "$PLACE"+([0-9])"][train.py][$ODD]" ]]
}

@test "stoker_stage_torchrun has torchrun run a named Python as it is" {
    echoing torchrun
    run -0 stoker_stage_torchrun -- /env/bin/python3.12 train.py
    [[ $output == "$PLACE"+([0-9])"][--no-python][/env/bin/python3.12][train.py]" ]]
}

@test "stoker_stage_torchrun needs a command" {
    needs_a_command stoker_stage_torchrun stoker_stage_torchrun --cache data
}
