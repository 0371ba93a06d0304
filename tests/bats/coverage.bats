#!/usr/bin/env bats

@test "each helper and each template has its file of tests" {
    # shellcheck source=scripts/stoker.sh
    source "$(stoker shell-lib)"
    cd "$BATS_TEST_DIRNAME"
    diff <(compgen -A function stoker_) <(basename -s .bats helpers/*.bats | LC_ALL=C sort)
    diff <(basename -s .sbatch ../../slurm/templates/*) <(basename -s .bats templates/*)
}
