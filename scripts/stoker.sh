# shellcheck shell=bash
# Shell helpers for Slurm jobs: source "$(stoker shell-lib)". Outside a job they use this machine.
#
#   STOKER_SITE   a name in slurm/sites/, or a site file (default: local)
#   STOKER_LOCAL  where to stage, or auto; variables expand on each node (default: the site's)
#   STOKER_PACKS  a shared folder in which --cache keeps packs for later jobs (default: the site's)
#   STOKER_LAUNCH per-node starts one task on each node, for a launcher such as torchrun
#
# A helper that runs a command takes `[OPTION]... -- COMMAND...`. The options are those of
# `stoker run`, such as --cache DIR or --mount PACK, and the site gives the default for --local.

# stoker_sbatch_options [--nodes N] [--account NAME] [--local]
# Prints the site's sbatch options, one a line. --local asks for node-local storage.
stoker_sbatch_options() {
    stoker internal sbatch-options "$@"
}

# stoker_each_node [OPTION]... -- COMMAND...
# Runs COMMAND once on every node of the job.
stoker_each_node() {
    local wrapper words
    _stoker_parse "$@" || return
    "${wrapper[@]}" stoker internal each-node -- "${words[@]}"
}

# stoker_evict [OPTION]... PATH...
# Runs `stoker evict` on every node.
stoker_evict() {
    stoker_each_node stoker evict "$@"
}

# stoker_baseline FOLDER [--local] [--set KEY=VALUE]...
# Prints FOLDER's bandwidth and small-file rates from the job's nodes. KEY is one of `baseline`'s.
stoker_baseline() {
    stoker internal baseline "$@"
}

# stoker_launch [OPTION]... -- COMMAND...
# Runs COMMAND as each rank, with RANK, LOCAL_RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT set.
stoker_launch() {
    local wrapper words
    _stoker_parse "$@" || return
    "${wrapper[@]}" stoker internal launch -- "${words[@]}"
}

# stoker_stage [OPTION]... -- COMMAND...
# Like stoker_launch, but `PACK COMMAND...` is short for `--mount PACK -- COMMAND...`.
stoker_stage() {
    local wrapper words
    _stoker_parse_with_pack "$@" || return
    "${wrapper[@]}" stoker internal launch -- "${words[@]}"
}

# stoker_stage_torchrun [OPTION]... -- SCRIPT...
# Like stoker_stage, but starts one torchrun on each node, which starts that node's ranks.
stoker_stage_torchrun() {
    local wrapper words
    _stoker_parse_with_pack "$@" || return
    # torchrun starts Python itself, so a command that names it must be run as it is.
    [[ ! ${words[0]##*/} =~ ^python[0-9.]*$ ]] || words=(--no-python "${words[@]}")
    # shellcheck disable=SC2016 # These are set on each node.
    "${wrapper[@]}" stoker internal launch --launch=per-node -- sh -c 'exec torchrun \
        --nnodes="$NNODES" --nproc-per-node="$LOCAL_WORLD_SIZE" --node-rank="$NODE_RANK" \
        --master-addr="$MASTER_ADDR" --master-port="$MASTER_PORT" "$@"' torchrun "${words[@]}"
}

# stoker_stage_horovod [OPTION]... -- PYTHON SCRIPT...
# Like stoker_stage, after stoker_check_horovod. Both share one run, as PYTHON may lie in a pack.
stoker_stage_horovod() {
    local wrapper words
    _stoker_parse_with_pack "$@" || return
    # shellcheck disable=SC2016 # These are the inner shell's arguments.
    "${wrapper[@]}" sh -ec 'stoker internal launch -- "$1" -m stoker.runtime.training.launch_check
        exec stoker internal launch -- "$@"' sh "${words[@]}"
}

# stoker_check_horovod [OPTION]... -- PYTHON
# Fails unless PYTHON's Horovod joins all ranks. A broken launch trains on each rank alone.
stoker_check_horovod() {
    local wrapper words
    _stoker_parse "$@" || return
    "${wrapper[@]}" stoker internal launch -- "${words[0]}" -m stoker.runtime.training.launch_check
}

# stoker_profile FOLDER [OPTION]... -- COMMAND...
# Like stoker_launch under stoker_end_on_signal, and records every rank's I/O in FOLDER.
stoker_profile() {
    local wrapper words
    _stoker_parse "${@:2}" || return
    stoker_end_on_signal "${wrapper[@]}" stoker profile --out "$1" -- \
        stoker internal launch -- "${words[@]}"
}

# _stoker_parse [OPTION]... -- COMMAND... | _stoker_parse COMMAND...
# Sets the caller's `words` to COMMAND, and `wrapper` to what runs it with the options.
_stoker_parse() {
    local options=()
    if [[ ${1-} == -* ]]; then
        while (($#)) && [[ $1 != -- ]]; do
            options+=("$1")
            shift
        done
        ((!$#)) || shift
    fi
    if ((!$#)); then
        local helper=${FUNCNAME[1]}
        [[ $helper != _* ]] || helper=${FUNCNAME[2]}
        echo "$helper: there is no command. Give it after --." >&2
        return 125
    fi
    words=("$@") wrapper=()
    ((!${#options[@]})) || wrapper=(stoker internal stage -- "${options[@]}" --)
}

# _stoker_parse_with_pack ARGUMENT...
# Like _stoker_parse, but a first word that is no option names a pack.
_stoker_parse_with_pack() {
    if [[ ${1--} == -* ]]; then
        _stoker_parse "$@"
    elif [[ ${2-} == --* ]]; then
        _stoker_parse --mount "$@"
    else
        _stoker_parse --mount "$1" -- "${@:2}"
    fi
}

# shellcheck source=scripts/checkpoint.sh
source "$(dirname "${BASH_SOURCE[0]}")/checkpoint.sh"
