#!/usr/bin/env bats
# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "stoker_evict drops a folder from the page cache" {
    mv data "$ODD"
    run -0 stoker_evict --all "$ODD"
    [ "$output" = "cold: checked 1 of 1 files, evicted 6 B, 0 B still cached" ]
}

@test "stoker_evict names a folder that does not exist" {
    run -1 stoker_evict gone
    [ "$output" = "stoker: cannot read gone: No such file or directory. Check the path." ]
}
