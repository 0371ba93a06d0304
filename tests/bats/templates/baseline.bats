#!/usr/bin/env bats
# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "baseline.sbatch passes each setting on as one word" {
    run -1 template baseline data --local --set 'setup=module load ior' --set 'size=a lot'
    [[ $output == "stoker: --set: baseline.size"*"'a lot'"* ]]
}

@test "baseline.sbatch needs a folder" {
    run -2 template baseline
    [[ $output == "stoker: Missing argument 'FOLDER'."* ]]
}
