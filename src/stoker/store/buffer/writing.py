"""The calls that write to files."""

from __future__ import annotations

import errno
import os
import stat
from pathlib import Path

from stoker.store.buffer import protocol
from stoker.store.buffer.calls import can_change, find, find_existing, straight, use
from stoker.store.buffer.files import BufferedFile
from stoker.store.buffer.naming import make_as_draft
from stoker.store.buffer.nodes import Node
from stoker.store.buffer.protocol import Action, Call, Reply
from stoker.store.buffer.reading import is_local, settle_entry
from stoker.store.buffer.state import State, Wait
from stoker.store.buffer.tree import Entry, failure

# The library asks for room only after a process has written 1 MiB.
LEAST_ROOM_BYTES = 2 << 20
MOST_ALLOWED_BYTES = 256 << 20
# Each holds two of its agent's descriptors.
MOST_FILES_A_NODE = 400
# Rust's tempfile crate, as in safetensors, opens a file like this, and then renames it by a system
# call that bypasses the library. So the file must really be at its name. mkstemp adds O_NOFOLLOW.
_RUST_TEMPORARY = os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC


def open_to_write(state: State, call: Call) -> Reply:
    flags, place = call.number, call.places[0]
    is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
    if not place or place.rest.endswith("/") or flags & os.O_DIRECTORY:
        return (
            straight(state, call)
            if flags & os.O_CREAT
            else use(find_existing(state, call, follows=True).real)
        )
    found = find(state, call, place, follows=not (is_exclusive or flags & os.O_NOFOLLOW))
    if found.status and is_exclusive:
        raise failure(errno.EEXIST)
    if not found.status and not flags & os.O_CREAT:
        raise failure(errno.ENOENT)
    if found.status and found.kind != stat.S_IFREG:
        return settle_entry(state, call, found)
    if found.file and found.file.is_open:
        return _join(state, call, found.file)
    if found.status and not (flags & os.O_TRUNC and _can_replace(state, found, flags)):
        return _in_place(state, call, found)
    if flags & (_RUST_TEMPORARY | os.O_NOFOLLOW) == _RUST_TEMPORARY:
        state.has_progress = True
        return straight(state, call)
    if not can_change(state, found):
        return _in_place(state, call, found) if found.status else straight(state, call)
    node = state.nodes.get(call.host)
    if node and _suits_buffering(flags) and _find_room(state, node, LEAST_ROOM_BYTES):
        return _create_locally(state, node, found)
    if found.status:
        return _in_place(state, call, found)
    return make_as_draft(state, found.path, appends=bool(flags & os.O_APPEND))


def truncate(state: State, call: Call) -> Reply:
    found = find_existing(state, call, follows=True)
    if found.file and found.file.is_open:
        return _join(state, call, found.file)
    return straight(state, call)


def closed(_state: State, _call: Call) -> Reply:
    """The poll before each change does the work."""
    return Reply()


def make_room(state: State, call: Call) -> Reply:
    """Before a write: say how much the process may write, or where to write from now on."""
    file = _own_file(state, call)
    if not file:
        return Reply(data=protocol.numbers(MOST_ALLOWED_BYTES))
    file.promised_size = 0
    is_slight = file.size + call.number < LEAST_ROOM_BYTES and call.number < file.node.room_bytes
    if not file.is_spilled and (
        is_slight or _find_room(state, file.node, call.number + LEAST_ROOM_BYTES)
    ):
        allowed = min(max(0, _spare_bytes(state, file.node) - call.number) // 8, MOST_ALLOWED_BYTES)
        file.promised_size = file.size + call.number + allowed
        return Reply(data=protocol.numbers(allowed))
    return spill(state, call)


def spill(state: State, call: Call) -> Reply:
    """Before a call that only the real file can take, such as a lock."""
    if file := _own_file(state, call):
        state.spill(file, call.arrived_at)
        if (found := state.tree.entry(str(file.path))).file is file:
            return use(found.real)
    return Reply(data=protocol.numbers(MOST_ALLOWED_BYTES))


def _own_file(state: State, call: Call) -> BufferedFile | None:
    file = call.places[0] and state.tree.open_files.get(call.places[0].rest)
    return file if file and file.path else None


def _suits_buffering(flags: int) -> bool:
    """Databases and lock files are opened to read and write, and keep what they had."""
    is_new = flags & (os.O_TRUNC | os.O_EXCL) or flags & os.O_ACCMODE == os.O_WRONLY
    writes = flags & os.O_ACCMODE != os.O_RDONLY
    return bool(is_new and writes) and not flags & (os.O_APPEND | os.O_DIRECT | os.O_DSYNC)


def _can_replace(state: State, old: Entry, flags: int) -> bool:
    """Whether a new file in its place would pass for the old one."""
    assert old.status
    if old.status.st_ino in state.written_in_place:
        return False
    group = os.lstat(str(state.tree.root_of(old.path))).st_gid
    is_alike = old.status.st_uid == os.geteuid() and old.status.st_gid in (group, os.getegid())
    can_write = old.file.mode & stat.S_IWUSR if old.file else os.access(str(old.real), os.W_OK)
    return bool(is_alike and can_write and flags & os.O_CREAT) and old.status.st_nlink == 1


def _create_locally(state: State, node: Node, found: Entry) -> Reply:
    try:
        draft = Path(state.new_draft(found.path))
        draft.touch(0o600)
        inode = draft.stat().st_ino
    except OSError as error:
        state.fail(f"cannot write in {state.tree.root_of(found.path)}: {error.strerror}")
        raise
    file = BufferedFile(node, state.new_name(found.path), found.path, str(draft), inode)
    mode = found.file.mode if found.file else found.status and found.status.st_mode
    return Reply(Action.USE, file.local_path, then=lambda: state.adopt(file, mode))


def _join(state: State, call: Call, file: BufferedFile) -> Reply:
    """For a file that has a writer already."""
    if is_local(file, call):
        return use(file.local_path)
    state.spill(file, call.arrived_at, is_shared=True)
    return use(find_existing(state, call, follows=True).real)


def _in_place(state: State, call: Call, found: Entry) -> Reply:
    """A log and a lock file hold nothing back. Any other change waits for all earlier ones."""
    assert found.status
    inode, appends = found.status.st_ino, call.number & os.O_APPEND
    is_lock_file = not found.status.st_size and call.number & os.O_ACCMODE != os.O_WRONLY
    if found.file or not (is_lock_file or (appends and state.written_in_place.get(inode))):
        state.require_drained()
    state.written_in_place[inode] = bool(appends)
    state.has_progress |= not (appends or is_lock_file)
    return use(found.real)


def _find_room(state: State, node: Node, needed_bytes: int) -> bool:
    """Wait for the drain where that helps, and return whether the node then has room."""

    def waiting() -> list[BufferedFile]:
        return [it for it in state.tree.files.values() if it.node is node and not it.is_open]

    if _spare_bytes(state, node) < needed_bytes or waiting():
        state.refresh(node)
    has_room = _spare_bytes(state, node) >= needed_bytes
    is_long = len(waiting()) >= MOST_FILES_A_NODE or state.pace.is_behind(state.waiting_bytes)
    if not state.is_drained and (is_long or (not has_room and waiting())):
        number = state.durable_number
        raise Wait(lambda: state.durable_number > number)
    return has_room


def _spare_bytes(state: State, node: Node) -> int:
    own = (file for file in state.tree.open_files.values() if file.node is node)
    return node.room_bytes - sum(max(0, file.promised_size - file.size) for file in own)
