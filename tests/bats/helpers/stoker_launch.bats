#!/usr/bin/env bats
# shellcheck disable=SC2016 # Variables in single quotes are meant for the command that gets them.

# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "stoker_launch sets a rank's variables, and runs the set-up" {
    STOKER_SETUP='export GREETING=hi' run -0 \
        stoker_launch -- sh -c 'echo "$RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR $GREETING"'
    [ "$output" = '0 0 1 127.0.0.1 hi' ]
}

@test "stoker_launch passes on options, words and the status" {
    passes_options_and_words stoker_launch
}

@test "stoker_launch names an option that does not exist, and runs nothing" {
    run -125 stoker_launch --cach data -- touch ran
    [[ $output == "stoker: No such option '--cach'."* ]]
    [ ! -e ran ]
}

@test "stoker_launch needs a command" {
    needs_a_command stoker_launch stoker_launch
}
