"""The calls that only look."""

from __future__ import annotations

import errno
import os
import stat
from posixpath import dirname

from stoker.store.buffer import protocol
from stoker.store.buffer.calls import find_existing, use
from stoker.store.buffer.files import BufferedFile
from stoker.store.buffer.protocol import Action, Call, Reply
from stoker.store.buffer.state import State, Wait
from stoker.store.buffer.tree import Entry, failure


def look(state: State, call: Call) -> Reply:
    """For stat and its kin. Until a file has been copied, its target has the wrong status."""
    found = find_existing(state, call)
    if not (file := found.file) or file.is_spilled:
        return use(found.real)
    if is_local(file, call):
        return use(file.local_path)
    return use(found.real, protocol.numbers(file.size, file.mode, *divmod(file.mtime_ns, 10**9)))


def open_to_read(state: State, call: Call) -> Reply:
    found = find_existing(state, call, follows=not call.number & os.O_NOFOLLOW)
    if found.kind == stat.S_IFDIR and (node := state.nodes.get(call.host)):
        state.stale_names.nodes_in_folders.add(node)
    if found.kind not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
        # Opening a pipe may take for ever.
        return settle_entry(state, call, found)
    if file := found.file:
        if is_local(file, call):
            return use(file.local_path)
        state.require_copy(file, call.arrived_at if file.is_open else file.changed_at)
    return use(found.real)


def list_folder(state: State, call: Call) -> Reply:
    folder = find_existing(state, call, follows=True)
    if folder.kind != stat.S_IFDIR or not folder.status:
        raise failure(errno.ENOTDIR)
    parent = state.tree.entry(dirname(folder.path)).status or folder.status
    dots = [(".", folder.status.st_ino, stat.S_IFDIR), ("..", parent.st_ino, stat.S_IFDIR)]
    return Reply(data=protocol.dirents(dots + state.tree.listing(folder)))


def canonical_path(state: State, call: Call) -> Reply:
    return Reply(path=find_existing(state, call, follows=True).path)


def settle(state: State, call: Call) -> Reply:
    """For the kernel's own use of a path, as by chdir or exec: wait until it is at its name."""
    return settle_entry(state, call, find_existing(state, call))


def settle_entry(state: State, call: Call, found: Entry) -> Reply:
    if found.file and found.file.is_open:
        state.spill(found.file, call.arrived_at)
    if found.real != found.path or (found.file and not found.file.is_open):
        number = state.tree.backlog.last_number
        if state.durable_number < number:
            raise Wait(lambda: state.durable_number >= number)
    return Reply(Action.USE, found.path)


def is_local(file: BufferedFile, call: Call) -> bool:
    return file.is_open and not file.is_spilled and file.node.host == call.host
