# shellcheck shell=bash
# What the tests of the helpers and the templates share. They run outside a job, with the real
# `stoker`. tests/cluster/ and tests/resume/ run them in one.
# shellcheck disable=SC2016,SC2154 # Single quotes keep variables for later, and `run` sets `output`.
bats_require_minimum_version 1.5.0

# A word that a shell would split, expand and run.
ODD='a "b" $(touch ran) *'

setup() {
    # shellcheck source=scripts/stoker.sh
    source "$(stoker shell-lib)"
    cd "$BATS_TEST_TMPDIR" || return
    export STOKER_LOCAL=$PWD/fast
    mkdir data
    echo hello >data/file
}

# template NAME ARGUMENT...
# Runs a copy of a template, as Slurm does.
template() {
    cp "$BATS_TEST_DIRNAME/../../../slurm/templates/$1.sbatch" job
    bash job "${@:2}"
}

# passes_options_and_words WORD...
# The options after the WORDs reach `stoker run`, and what follows the first -- stays as it is.
passes_options_and_words() {
    run -3 --separate-stderr "$@" --cache data --stats "$ODD" -- \
        sh -c 'cat data/file; printf "%s\n" "$@"; exit 3' sh "$ODD" -- --cache ''
    [ "$output" = $'hello\n'"$ODD"$'\n--\n--cache' ]
    [ -s "$ODD" ]
    [ ! -e ran ]
}

# takes_a_pack_as_a_word WORD...
takes_a_pack_as_a_word() {
    stoker pack data -o 'my pack'
    run -0 --separate-stderr "$@" 'my pack:/m' cat -- /m/file
    [ "$output" = hello ]
}

# needs_a_command HELPER WORD...
# The WORDs end in HELPER's complaint.
needs_a_command() {
    run -125 "${@:2}"
    [ "${lines[0]}" = "$1: there is no command. Give it after --." ]
}

# echoing NAME
# Puts a program on the PATH that prints its arguments. It stands for torchrun, or for a Python with
# Horovod, which take seconds to start. It fails if its first argument is $FAILING.
echoing() {
    mkdir -p bin
    printf '%s\n' '#!/bin/sh' 'printf "[%s]" "$@"; echo' '[ "$1" != "${FAILING-}" ]' >"bin/$1"
    chmod +x "bin/$1"
    PATH=$PWD/bin:$PATH
}
