#!/usr/bin/env bats
# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "stoker_resumable passes on options, words and the status" {
    passes_options_and_words stoker_resumable saves
}

@test "stoker_resumable takes options before the folder, and the -- may be left out" {
    stoker pack data -o pack
    run -0 --separate-stderr stoker_resumable --mount pack:/m saves cat -- /m/file
    [ "$output" = hello ]
}

@test "stoker_resumable --drain gives an unchanged script the folder as {out}" {
    run -0 stoker_resumable --drain "$ODD" --cache data -- cp data/file '{out}/saved'
    [ "$(<"$ODD/saved")" = hello ]
    [ ! -e ran ]
}

@test "stoker_resumable needs a command" {
    run -2 stoker_resumable saves
    [[ $output == "stoker: Missing argument '-- COMMAND...'."* ]]
}
