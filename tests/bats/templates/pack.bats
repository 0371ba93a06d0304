#!/usr/bin/env bats
# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "pack.sbatch packs with the options of stoker pack, and takes odd paths as text" {
    mv -- data "-$ODD"
    touch -- "-$ODD/notes.txt"
    run -0 template pack "-$ODD" '-my pack' --exclude '*.txt'
    stoker unpack ./'-my pack' copy
    [ "$(ls copy)" = file ]
    [ ! -e ran ]
}

@test "pack.sbatch needs the dataset and the pack" {
    run -1 template pack
    [[ $output == *": give the dataset and the pack" ]]
    run -1 template pack data
    [[ $output == *": give the pack too" ]]
}

@test "pack.sbatch stops at a dataset that does not exist" {
    run -1 template pack gone pack
    [[ ${#lines[@]} == 1 && $output == "stoker: "*gone* ]]
    [ ! -e pack ]
}
