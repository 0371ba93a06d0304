#!/usr/bin/env bats
# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "stoker_check_horovod runs the check, and not the script" {
    echoing 'my python'
    run -0 stoker_check_horovod 'my python' train.py
    [ "$output" = '[-m][stoker.runtime.training.launch_check]' ]
}

@test "stoker_check_horovod names a Python that has no Horovod" {
    run -1 stoker_check_horovod python
    [[ $output == "stoker: "*"/python cannot import horovod. Give the Python of your training." ]]
}

@test "stoker_check_horovod needs a Python" {
    needs_a_command stoker_check_horovod stoker_check_horovod --
}
