#!/usr/bin/env bats
# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "train.sbatch passes on options, words and the status" {
    passes_options_and_words template train
}

@test "train.sbatch takes a pack as a word" {
    takes_a_pack_as_a_word template train
}

@test "train.sbatch needs a command" {
    needs_a_command stoker_stage template train
}
