"""Has another client change a job's files, before its launch and while it runs.

The file system's own caching may hide a change for a while. So a plain folder gets the same
changes, and the job must see what that one shows.
"""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from stoker.checks import Check
from stoker.oracle import workspace
from stoker.oracle.clients import views
from stoker.oracle.clients.views import View
from stoker.oracle.outsiders import Outsider
from stoker.oracle.workspace import Workspace, client, stoker

# The folders of the job, by the option that serves them.
SERVED = ("cache", "packs", "mount", "buffer")
# What Stoker promises, and the longest that NFS hides a change by default, with some to spare.
PROMISE_S, FILE_SYSTEM_S = 60, 90
# Stoker then looks again after a second and not after 50, so a check that passes ends soon.
SHORT_RECHECK = {"STOKER_RECHECK_MS": "1000"}
_POLL_S = 0.5


def check(space: Workspace, outsider: Outsider, rounds: Sequence[str]) -> list[Check]:
    folders, plain = [space.folder / name for name in SERVED], space.folder / "plain"
    cached, packed, mounted, buffered = folders
    for folder in (*folders, plain):
        views.make(folder)
    space = replace(space, environment={**space.environment, **outsider.job_variables})
    pack, packs = space.folder / "changed.pack", f"--packs={space.folder / 'changed.packs'}"
    space.output(stoker("pack", mounted, "-o", pack))
    workspace.let_settle()
    space.output([*space.under_stoker(f"--cache={packed}", packs), *client("read_all", packed)])
    # Now this client of the file system remembers every file, and which names are missing.
    for folder in (*folders, plain):
        views.look(folder)

    def change(when: str) -> View:
        there = [outsider.folder / folder.name for folder in (*folders, plain)]
        words = [*outsider.launcher, *client("views", "change", when, *there)]
        truth: View = json.loads(replace(space, environment=outsider.environment).output(words))
        return truth

    truth, shown = change("before"), views.look(plain)
    options = [f"--cache={cached}", f"--cache={packed}", packs, f"--mount={pack}"]
    job = [
        *space.under_stoker(*options, f"--buffer={buffered}"),
        *client("views", "look", *folders),
    ]
    found = []
    with replace(space, environment={**space.environment, **SHORT_RECHECK}).started(job) as reader:

        def look() -> list[View]:
            assert reader.stdin and reader.stdout
            print(file=reader.stdin, flush=True)
            if not (line := reader.stdout.readline()):
                raise BrokenPipeError
            return list(json.loads(line))

        # What the plain folder still hid at the launch, the job need not see.
        due = {name: seen for name, seen in truth.items() if shown[name] == seen}
        found.append(_judge("before", outsider, missed(due, look()), "before the launch"))
        if "during" in rounds:
            found.append(follow(outsider, change("during"), look, lambda: views.look(plain)))
    return [it for it in found if it.name in rounds]


def missed(due: View, seen: Sequence[View]) -> list[str]:
    pairs = zip(SERVED, seen, strict=True)
    return [
        f"{name} under --{how}" for how, view in pairs for name in due if view[name] != due[name]
    ]


def follow(
    outsider: Outsider, truth: View, look: Callable[[], list[View]], look_plain: Callable[[], View]
) -> Check:
    start = time.monotonic()
    while look_plain() != truth:
        if time.monotonic() - start > FILE_SYSTEM_S:
            detail = f"cannot tell, since the plain folder hid the changes for {FILE_SYSTEM_S} s."
            return Check("during", "warning", detail, "Check the mount's options for caching.")
        look()
        time.sleep(_POLL_S)
    shown = time.monotonic()
    while (stale := missed(truth, look())) and time.monotonic() - shown < PROMISE_S:
        time.sleep(_POLL_S)
    return _judge("during", outsider, stale, "while it ran")


def _judge(name: str, outsider: Outsider, stale: Sequence[str], when: str) -> Check:
    changes = f"the changes that {outsider.name or 'this host'} made {when}"
    if stale:
        more = f", and {len(stale) - 3} more" if stale[3:] else ""
        detail = f"the job missed {changes}: {', '.join(stale[:3])}{more}."
        remedy = f"Do not use those options on files that others change. Report it: --only {name}"
        return Check(name, "failed", detail, remedy)
    if outsider.name:
        return Check(name, "ok", f"the job saw {changes}.")
    remedy = "Run it in a Slurm job of two nodes, or give --second-mount."
    return Check(name, "warning", f"the job saw {changes}, but no other client was tried.", remedy)
