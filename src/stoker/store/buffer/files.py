"""What is known of a file that lies on a node's local storage."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from stoker.store.buffer.nodes import Node

# A file is taken for a log once it has been open this long, and has grown only slowly.
LOG_AGE_S, LOG_BYTES_PER_S = 5, 1_000_000
# However fast it grows, a file reaches the real folder after this long.
LONGEST_HIDDEN_S = 60


@dataclass(eq=False)
class BufferedFile:
    node: Node
    # Its name in the node's folder.
    name: str
    # The job's name for it, while it is open and has one.
    path: str | None
    # The file on the shared file system that its contents are copied to.
    target: str
    inode: int
    size: int = 0
    mode: int = 0
    mtime_ns: int = 0
    # The size that its writer has been allowed to reach.
    promised_size: int = 0
    is_open: bool = True
    # It has its place in the real folder, or in the backlog, although it is still open.
    is_exposed: bool = False
    # Its writers are to use the target, and what is still written locally is merged into that.
    is_spilled: bool = False
    # Another node writes to the target too.
    is_shared: bool = False
    is_copying: bool = False
    has_failed: bool = False
    # These are times on the monotonic clock. The target has all that was there at `copied_at`.
    opened_at: float = field(default_factory=time.monotonic)
    changed_at: float = 0
    altered_at: float = 0
    copied_at: float = 0
    next_copy_at: float = 0

    @property
    def local_path(self) -> str:
        return f"{self.node.folder}/{self.name}"

    @property
    def age_s(self) -> float:
        return time.monotonic() - self.opened_at

    @property
    def is_log(self) -> bool:
        return self.age_s > LOG_AGE_S and self.size < LOG_BYTES_PER_S * self.age_s

    def is_copied_since(self, moment: float) -> bool:
        return self.copied_at > max(moment, self.altered_at)
