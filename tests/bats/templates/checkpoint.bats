#!/usr/bin/env bats
# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "checkpoint.sbatch passes on options, words and the status" {
    passes_options_and_words template checkpoint saves
}

@test "checkpoint.sbatch takes --drain before the folder, and a limit in place of its own" {
    run -0 template checkpoint --drain --max-requeues 1 'my saves' -- cp data/file '{out}'
    [ "$(<'my saves/file')" = hello ]
}

@test "checkpoint.sbatch needs a folder" {
    run -2 template checkpoint
    [[ $output == "stoker: Missing argument 'FOLDER'."* ]]
}
