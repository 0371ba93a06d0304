# shellcheck shell=bash
# Shell helpers for a training that outlasts its job. scripts/stoker.sh sources this.

# stoker_resumable [--drain] [--max-requeues N] FOLDER [OPTION]... -- COMMAND...
# Launches COMMAND's ranks with their checkpoints in FOLDER. On Slurm's signal it has them save and
# drain, then requeues the job. With --drain, COMMAND is an unchanged script that saves in {out}.
stoker_resumable() {
    _stoker_trapping 'kill -USR1' stoker internal resumable --script "$0" "$@"
}

# stoker_end_on_signal [OPTION]... -- COMMAND...
# Runs COMMAND, and sends SIGTERM to the tasks of its sruns on `--signal=B:USR1@SECONDS`.
stoker_end_on_signal() {
    local wrapper words
    _stoker_parse "$@" || return
    # shellcheck disable=SC2154 # _stoker_parse sets both.
    _stoker_trapping 'stoker internal end-steps' "${wrapper[@]}" "${words[@]}"
}

# _stoker_trapping ON_USR1 COMMAND...
# Runs COMMAND, and on SIGUSR1 the shell command ON_USR1, with COMMAND's process id added.
_stoker_trapping() {
    local child status=0 earlier_traps
    earlier_traps=$(trap -p USR1 TERM INT)
    # Slurm signals the batch shell alone, and a shell runs no trap while a foreground command does.
    "${@:2}" <&0 &
    child=$!
    # shellcheck disable=SC2064 # Both are known by now.
    trap "$1 $child 2>/dev/null || true" USR1
    trap 'kill -TERM "$child" 2>/dev/null || true' TERM INT
    while kill -0 "$child" 2>/dev/null; do
        wait "$child" || true
    done
    wait "$child" || status=$?
    trap - USR1 TERM INT
    eval "$earlier_traps"
    return "$status"
}
