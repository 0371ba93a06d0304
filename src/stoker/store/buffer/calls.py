"""What all of the job's calls share: finding their paths, and going straight to the real folder."""

from __future__ import annotations

import contextlib
import errno
import os
from posixpath import basename, dirname

from stoker.store.buffer.backlog import is_within
from stoker.store.buffer.protocol import Action, Call, Place, Reply
from stoker.store.buffer.state import State
from stoker.store.buffer.tree import Entry, Leaves, failure

AT_SYMLINK_NOFOLLOW = 0x100
PASS = Reply(Action.PASS)


class Answered(Exception):
    """The reply to a call is known early."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


def use(path: str | None, data: bytes = b"") -> Reply:
    return Reply(Action.USE, str(path), data, then=lambda: None)


def find(state: State, call: Call, place: Place | None, *, follows: bool) -> Entry:
    assert place
    folder = _job_folder(state, place)
    found = state.tree.resolve(folder, place.rest, follows)
    if found.file and found.file.is_open:
        state.poll(call.arrived_at, call.host)
    return found


def find_existing(state: State, call: Call, *, follows: bool | None = None) -> Entry:
    follows = not call.number & AT_SYMLINK_NOFOLLOW if follows is None else follows
    found = find(state, call, call.places[0], follows=follows)
    if found.status:
        return found
    # Where the backlog has no part in it, the caller's own node may know better.
    if found.real == found.path:
        raise Answered(Reply(Action.USE, found.path))
    raise failure(errno.ENOENT)


def find_name(state: State, call: Call, place: Place | None) -> tuple[Entry, bool]:
    """For a call that makes or removes the last name. Also return whether a slash follows that."""
    if not place or basename(name := place.rest.rstrip("/")) in ("", ".", ".."):
        raise Answered(straight(state, call))
    try:
        found = find(state, call, Place(place.folder, place.inode, name), follows=False)
    except Leaves:
        if len(call.places) == 1:
            raise
        raise Answered(straight(state, call)) from None
    return found, name != place.rest


def can_change(state: State, entry: Entry) -> bool:
    """Whether a draft can take this name, and would be as if it had been made there."""
    root = str(state.tree.root_of(entry.path))
    if entry.path == root:
        return False
    parent, top = state.tree.entry(dirname(entry.path)), os.lstat(root)
    is_alike = parent.status and (parent.status.st_dev, parent.status.st_gid) == (
        top.st_dev,
        top.st_gid,
    )
    return bool(is_alike) and all(
        os.access(str(it), os.W_OK | os.X_OK) for it in (parent.real, root)
    )


def straight(state: State, call: Call) -> Reply:
    """Leave the call to the kernel, once the real folder is as the job sees it."""
    paths = []
    for place in filter(None, call.places):
        for follows in (False, True):
            with contextlib.suppress(Leaves, OSError):
                path = find(state, call, place, follows=follows).path
                paths.append(path)
                for file in list(state.tree.unexposed.values()):
                    if is_within(str(file.path), path):
                        state.expose(file)
    state.require_drained()
    state.stale_names.refresh(state.nodes.get(call.host), paths)
    if not state.tree.unexposed:
        state.remove_drafts()
    return Reply(Action.PASS, then=lambda: None)


def _job_folder(state: State, place: Place) -> str:
    if not place.inode:
        return place.folder
    with contextlib.suppress(OSError):
        if os.lstat(place.folder).st_ino == place.inode:
            if folder := state.tree.backlog.job_path(place.folder):
                return folder
            raise Answered(Reply(error=errno.ENOENT))
    raise Answered(Reply(Action.AGAIN))
