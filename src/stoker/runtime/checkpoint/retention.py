"""Chooses the checkpoints that may be removed or skipped."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from stoker.runtime.checkpoint.manifest import CheckpointName


def expired(
    pins: Mapping[CheckpointName, Collection[str]],
    fresh: CheckpointName,
    keep: int,
    ancestors: Collection[CheckpointName],
) -> list[CheckpointName]:
    """Return what a run may remove from the shared tier, now that `fresh` has arrived there whole.

    It removes only its own checkpoints and those that it was trained from, so a script that does
    not resume destroys nothing. A pin holds the newest of these that has it.
    """
    ours = [
        name
        for name in sorted(pins)
        if name <= fresh and (name.run == fresh.run or name in ancestors)
    ]
    pinned = {pin: name for name in ours for pin in pins[name]}.values()
    return [name for name in ours[:-keep] if name not in pinned]


def skippable(
    queues: Sequence[Sequence[CheckpointName]], pinned: Collection[CheckpointName]
) -> list[CheckpointName]:
    """Return the queued checkpoints that may be dropped: all but the oldest and the pinned.

    Every rank finishes the oldest, so checkpoints keep becoming whole however uneven the ranks are.
    """
    waiting = sorted({name for queue in queues for name in queue})
    return [name for name in waiting[1:] if name not in pinned]
