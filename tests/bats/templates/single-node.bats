#!/usr/bin/env bats
# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "single-node.sbatch passes on options, words and the status" {
    passes_options_and_words template single-node
}

@test "single-node.sbatch takes a pack as a word" {
    takes_a_pack_as_a_word template single-node
}

@test "single-node.sbatch needs a command" {
    needs_a_command stoker_stage template single-node
}
