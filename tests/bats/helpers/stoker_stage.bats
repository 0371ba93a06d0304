#!/usr/bin/env bats
# shellcheck disable=SC2016 # Variables in single quotes are meant for the command that gets them.

# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "stoker_stage stages where STOKER_LOCAL says, passes the status on, and cleans up" {
    stoker pack data -o pack
    STOKER_LOCAL='$PWD/fast disk' run -3 --separate-stderr stoker_stage --mount pack:/m/data -- \
        sh -c 'cat /m/data/file; stat -c %i "fast disk"/*/*.part | uniq | wc -l; exit 3'
    [ "$output" = $'hello\n1' ]
    [ ! -e "fast disk" ]
}

@test "stoker_stage takes a pack as a word, with options after it" {
    stoker pack data -o pack
    run -0 --separate-stderr stoker_stage pack:/m --stats stats -- cat /m/file
    [ "$output" = hello ]
    [ -s stats ]
}

@test "stoker_stage needs a command" {
    needs_a_command stoker_stage stoker_stage --mount pack
    needs_a_command stoker_stage stoker_stage pack
}
