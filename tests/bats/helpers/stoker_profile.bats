#!/usr/bin/env bats
# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "stoker_profile passes on options, words and the status, and records in its folder" {
    passes_options_and_words stoker_profile 'my profile'
    compgen -G 'my profile/*.darshan'
}

@test "stoker_profile needs a command, and makes no folder without one" {
    needs_a_command stoker_profile stoker_profile out
    [ ! -e out ]
}
