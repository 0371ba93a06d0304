#!/usr/bin/env bats
# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "stoker_baseline measures a folder, and leaves nothing in it" {
    mkdir "$ODD"
    run -0 --separate-stderr stoker_baseline "$ODD" \
        --set size=4M --set runs=2 --set files=4 --set file_sizes=1K
    [[ $output == *MiB/s* ]]
    rmdir "$ODD"
}

@test "stoker_baseline names a key that does not exist" {
    run -1 stoker_baseline data --set sise=1M
    [ "$output" = 'stoker: --set: baseline.sise is not a known key. Did you mean "size"?' ]
}
