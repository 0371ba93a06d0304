"""The calls that make, move and remove names, or change a file's attributes.

Only a call that is sure to succeed is queued. Any other goes straight to the kernel, which knows
the right error.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import time

from stoker.store.buffer.backlog import Operation, is_within
from stoker.store.buffer.calls import can_change, find_existing, find_name, straight, use
from stoker.store.buffer.protocol import Action, Call, Reply
from stoker.store.buffer.reading import settle_entry
from stoker.store.buffer.state import State
from stoker.store.buffer.tree import Entry, failure

RENAME_NOREPLACE = 1


def make(state: State, call: Call) -> Reply:
    """For mkdir, symlink and mknod."""
    found, has_slash = find_name(state, call, call.places[0])
    if found.status:
        raise failure(errno.EEXIST)
    if not can_change(state, found) or (has_slash and call.verb != "mkdir"):
        return straight(state, call)
    return make_as_draft(state, found.path)


def make_as_draft(state: State, path: str, *, appends: bool = False) -> Reply:
    """Have the caller make the entry among the drafts, and queue its move."""
    draft = state.new_draft(path)

    def queue() -> None:
        with contextlib.suppress(FileNotFoundError):
            made = os.lstat(draft)
            is_folder, is_file = stat.S_ISDIR(made.st_mode), stat.S_ISREG(made.st_mode)
            is_progress = is_file and not appends
            if is_file:
                state.written_in_place[made.st_ino] = appends
            state.queue(Operation(draft, path, is_folder=is_folder, is_progress=is_progress))

    return Reply(Action.USE, draft, then=queue)


def remove(state: State, call: Call) -> Reply:
    """For unlink, rmdir and remove."""
    found, has_slash = find_name(state, call, call.places[0])
    if not found.status:
        raise failure(errno.ENOENT)
    is_folder = found.kind == stat.S_IFDIR
    if call.verb == ("unlink" if is_folder else "rmdir") and not has_slash:
        raise failure(errno.EISDIR if is_folder else errno.ENOTDIR)
    if (has_slash and (call.verb == "unlink" or not is_folder)) or not _can_move(state, found):
        return straight(state, call)
    if is_folder and state.tree.listing(found):
        raise failure(errno.ENOTEMPTY)
    _drop_if_unexposed(state, found)
    state.tree.rename_open_files(found.path, None)
    if state.tree.entry_beneath(found.path).status:
        state.queue(Operation(found.path, is_folder=is_folder))
    return Reply()


def rename(state: State, call: Call) -> Reply:
    (source, first_slash), (target, second_slash) = (
        find_name(state, call, it) for it in call.places
    )
    if not source.status:
        raise failure(errno.ENOENT)
    if target.status and call.number == RENAME_NOREPLACE:
        raise failure(errno.EEXIST)
    is_folder = source.kind == stat.S_IFDIR
    is_plain = (
        call.number in (0, RENAME_NOREPLACE)
        and (is_folder or not (first_slash or second_slash))
        and not is_within(target.path, source.path)
        and state.tree.root_of(source.path) == state.tree.root_of(target.path)
        and _can_move(state, source)
        and _can_move(state, target)
        and _can_replace(state, source, target)
    )
    if not is_plain:
        return straight(state, call)
    if source.file and source.file.is_open:
        state.expose(source.file)
    _drop_if_unexposed(state, target)
    state.tree.rename_open_files(source.path, target.path)
    state.queue(Operation(source.path, target.path, is_folder=is_folder))
    return Reply()


def link(state: State, call: Call) -> Reply:
    source, first_slash = find_name(state, call, call.places[0])
    if not source.status:
        raise failure(errno.ENOENT)
    target, second_slash = find_name(state, call, call.places[1])
    is_plain = source.kind == stat.S_IFREG and not (first_slash or second_slash or target.status)
    if target.status and not first_slash:
        raise failure(errno.EEXIST)
    if not is_plain or not can_change(state, target):
        return straight(state, call)
    if source.file and source.file.is_open:
        state.expose(source.file)
    draft = state.new_draft(target.path)
    os.link(str(state.tree.entry(source.path).real), draft)
    state.queue(Operation(draft, target.path))
    return Reply()


def set_mode_or_times(state: State, call: Call) -> Reply:
    """A buffered file's target gets them from the local copy."""
    found = find_existing(state, call)
    file = found.file
    if file and file.node.host == call.host and not file.is_spilled:

        def note() -> None:
            file.altered_at = time.monotonic()
            state.refresh(file.node, [file])

        return Reply(Action.USE, file.local_path, then=note)
    return alter(state, call)


def alter(state: State, call: Call) -> Reply:
    """For owners and extended attributes. A folder's may forbid what is queued in it."""
    found = find_existing(state, call)
    if found.kind == stat.S_IFDIR:
        state.require_drained()
    return settle_entry(state, call, found) if found.file else use(found.real)


def _can_move(state: State, entry: Entry) -> bool:
    is_locked = entry.kind == stat.S_IFDIR and not os.access(str(entry.real), os.R_OK | os.W_OK)
    is_own = not entry.status or entry.status.st_uid == os.geteuid()
    return is_own and not is_locked and can_change(state, entry)


def _can_replace(state: State, source: Entry, target: Entry) -> bool:
    if not (source.status and target.status):
        return True
    if os.path.samestat(source.status, target.status):
        return False
    if stat.S_IFDIR in (source.kind, target.kind):
        return source.kind == target.kind and not state.tree.listing(target)
    return True


def _drop_if_unexposed(state: State, entry: Entry) -> None:
    if file := state.tree.unexposed.pop(entry.path, None):
        state.release(file)
