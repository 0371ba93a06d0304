#!/usr/bin/env bats
# shellcheck disable=SC2016 # Variables in single quotes are meant for the command that gets them.

# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "stoker_end_on_signal passes on options, words and the status" {
    passes_options_and_words stoker_end_on_signal
}

@test "stoker_end_on_signal runs another helper, which keeps the standard input" {
    run -0 stoker_end_on_signal stoker_launch cat -- - <<<typed
    [ "$output" = typed ]
}

@test "stoker_end_on_signal passes SIGTERM on, and gives the script its own trap back" {
    run -0 bash -c 'source "$(stoker shell-lib)"; trap "echo mine" TERM
        stoker_end_on_signal sh -c "trap \"exit 7\" TERM; sleep 0.2; kill $$
            for _ in \$(seq 100); do sleep 0.1; done"
        echo "$?"; kill $$'
    [ "$output" = $'7\nmine' ]
}

@test "stoker_end_on_signal needs a command" {
    needs_a_command stoker_end_on_signal stoker_end_on_signal
}
