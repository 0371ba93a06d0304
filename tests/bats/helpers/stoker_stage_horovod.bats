#!/usr/bin/env bats
# shellcheck disable=SC2016 # Variables in single quotes are meant for the command that gets them.

# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "stoker_stage_horovod checks the launch, and then trains" {
    echoing 'my python'
    run -0 stoker_stage_horovod -- 'my python' train.py "$ODD"
    [ "$output" = $'[-m][stoker.runtime.training.launch_check]\n'"[train.py][$ODD]" ]
}

@test "stoker_stage_horovod does not train if the check fails" {
    echoing 'my python'
    FAILING=-m run -1 stoker_stage_horovod -- 'my python' train.py
    [ "$output" = '[-m][stoker.runtime.training.launch_check]' ]
}

@test "stoker_stage_horovod needs a command" {
    needs_a_command stoker_stage_horovod stoker_stage_horovod
}
