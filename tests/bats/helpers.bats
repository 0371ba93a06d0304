#!/usr/bin/env bats
# The helpers of scripts/stoker.sh, outside a job. tests/cluster/ runs them in one.
# shellcheck disable=SC2016 # Variables in single quotes are meant for the command that gets them.
bats_require_minimum_version 1.5.0

setup() {
    # shellcheck source=scripts/stoker.sh
    source "$(stoker shell-lib)"
    cd "$BATS_TEST_TMPDIR" || return
    export STOKER_LOCAL=$PWD/fast
    mkdir data
    echo hello >data/file
}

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

@test "stoker_evict drops a folder from the page cache" {
    run -0 stoker_evict data
    [ "$output" = "cold: checked 1 of 1 files, evicted 6 B, 0 B still cached" ]
}

@test "stoker_launch sets a rank's variables, runs the set-up, and leaves words as text" {
    STOKER_SETUP='export GREETING=hi' run -0 \
        stoker_launch sh -c 'echo "$RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR $GREETING $0"' '$(id) *'
    [ "$output" = '0 0 1 127.0.0.1 hi $(id) *' ]
}

@test "stoker_stage stages where STOKER_LOCAL says, passes the status on, and cleans up" {
    stoker pack data -o pack
    STOKER_LOCAL='$PWD/fast disk' run -3 --separate-stderr stoker_stage --mount pack:/m/data -- \
        sh -c 'cat /m/data/file; stat -c %i "fast disk"/*/*.part | uniq | wc -l; exit 3'
    [ "$output" = $'hello\n1' ]
    [ ! -e "fast disk" ]
}

@test "stoker_stage needs a command" {
    run -125 stoker_stage --mount pack
    [ "$output" = "stoker_stage: there is no command. Give it after --." ]
}

@test "every helper takes the options of stoker run, and then the command after --" {
    stoker pack data -o pack
    for helper in stoker_launch stoker_stage stoker_each_node stoker_end_on_signal \
        'stoker_resumable saves' 'stoker_resumable --drain saves'; do
        # shellcheck disable=SC2086 # Some have arguments.
        run -0 --separate-stderr $helper --mount pack:/m --stage-first --stats 'my stats' -- \
            sh -c 'cat /m/file; echo "$@"' sh -- --cache
        [ "$output" = $'hello\n-- --cache' ]
        rm 'my stats'
        # shellcheck disable=SC2086
        run -0 --separate-stderr $helper -- echo plain
        [ "$output" = plain ]
    done
}

@test "a pack may be given as a word, and the -- before the command may be left out" {
    stoker pack data -o pack
    for helper in 'stoker_stage pack:/m' 'stoker_resumable --mount pack:/m saves'; do
        # shellcheck disable=SC2086 # They have arguments.
        run -0 --separate-stderr $helper cat -- /m/file
        [ "$output" = hello ]
    done
    run -0 stoker_end_on_signal stoker_launch echo a -- b
    [ "$output" = 'a -- b' ]
}
