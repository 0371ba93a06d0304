#!/usr/bin/env bats
# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "stoker_each_node passes on options, words and the status" {
    passes_options_and_words stoker_each_node
}

@test "stoker_each_node runs a command without options once" {
    run -0 stoker_each_node echo a -- b
    [ "$output" = 'a -- b' ]
}

@test "stoker_each_node needs a command" {
    needs_a_command stoker_each_node stoker_each_node --cache data --
}
