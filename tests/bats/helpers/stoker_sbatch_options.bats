#!/usr/bin/env bats
# shellcheck disable=SC2016 # Variables in single quotes are meant for the command that gets them.

# shellcheck source=tests/bats/fixtures.bash
source "$BATS_TEST_DIRNAME/../fixtures.bash"

@test "stoker_sbatch_options turns a site and a shape into options" {
    printf '%s\n' 'gpus_per_node: 4' 'ranks_per_node: 4' 'local_gres: nvme:950' 'memory: 1 GB' \
        'local_constraint: nvme' 'partition: cpu' 'gpu_partition: gpu' 'time: 90s' >site.yaml
    STOKER_SITE=site.yaml run -0 stoker_sbatch_options --nodes 2 --account 'a $(b)' --local
    expected=(--nodes=2 --ntasks=8 --ntasks-per-node=4 --cpus-per-task=1 '--account=a $(b)'
        --partition=gpu --time=2 --mem=954M '--gres=gpu:4,nvme:950' --constraint=nvme)
    [ "$output" = "$(printf '%s\n' "${expected[@]}")" ]
}

@test "stoker_sbatch_options names a site that does not exist" {
    run -1 stoker_sbatch_options --site locl
    [ "$output" = 'stoker: site "locl" is not in slurm/sites/. Did you mean "local"?' ]
}
