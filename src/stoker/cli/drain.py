"""`stoker drain`."""

import math
import signal
from pathlib import Path

import click

from stoker.cli.options import PATH, json_option, print_result
from stoker.errors import StokerError
from stoker.quantities import format_size, parse_time


class Seconds(click.ParamType[float]):
    """An option that takes a time. A bare number is seconds, where Slurm would read minutes."""

    name = "seconds"

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        try:
            seconds = float(str(value).removesuffix("s"))
        except ValueError:
            return parse_time(str(value))
        if not 0 <= seconds < math.inf:
            self.fail(f"{value!r} is not a time, such as 2, 0.5 or 10min.", param, ctx)
        return seconds


@click.command()
@click.argument("local", type=PATH)
@click.argument("shared", type=PATH)
@click.option("--watch", is_flag=True, help="Go on until SIGTERM or SIGINT, then drain once more.")
@click.option(
    "--restore",
    is_flag=True,
    help="First copy SHARED's entries to LOCAL. This must end before the program starts.",
)
@click.option(
    "--settle",
    "settle_s",
    type=Seconds(),
    default="2",
    help="How long a finished entry must have been unchanged. [default: 2]",
)
@click.option(
    "--retry",
    "retry_s",
    type=Seconds(),
    default="30",
    help="How long to retry a failed copy. [default: 30]",
)
@click.option(
    "--timeout",
    "timeout_s",
    type=Seconds(),
    help="Give up on unfinished entries after this long. [default: never]",
)
@json_option
def drain(
    local: Path,
    shared: Path,
    watch: bool,
    restore: bool,
    settle_s: float,
    retry_s: float,
    timeout_s: float | None,
    as_json: bool,
) -> None:
    """Copy each finished file or folder in LOCAL to SHARED, whole or not at all.

    An entry is finished once no process has it open for writing and it has settled. That cannot
    tell a finished save from one whose writer was killed, or paused between two files for longer
    than --settle. So the last version that was whole for sure stays in SHARED/.stoker-drain/previous/.

    A folder that several nodes of a job write is put together from their parts. LOCAL is closed
    to other users.

    The status is 0 only when every entry found at the start is in SHARED.

    An entry is a file or folder at the top of LOCAL. Entries appear oldest first, and a link such
    as `latest` after its target. Save files that belong together in one folder, and keep open logs
    out of it. Only --settle protects a file whose writer is on another node or is another user.
    Deleting an entry in LOCAL does not delete it in SHARED.

    An entry of SHARED that this job neither restored nor wrote is renamed to NAME.kept-TIME before
    it is replaced. That also happens if two nodes write different contents to one path.

    If several nodes write one folder, run --watch on each, with a --settle that is longer than they
    lag behind each other. If one of them is lost, the folder does not appear.

    With --json it prints restored, drained, bytes and kept.
    """
    signals: list[int] = []

    def end_watch(number: int, _: object) -> None:
        if signals and number == signal.SIGINT:
            raise KeyboardInterrupt
        signals.append(number)

    # Slurm sends its warning to every step.
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGINT) if watch else ():
        signal.signal(number, end_watch)

    from stoker.resume.drain import drainer, entries
    from stoker.resume.drain.restore import restore_entries

    local, shared = entries.check_folders(local, shared)
    if not (watch or restore or local.exists()):
        raise StokerError(f"{local} does not exist. Give the folder that the script saves in.")
    entries.make_private(local, shared)
    restored = restore_entries(local, shared) if restore else []
    work = drainer.Drain(local, shared, settle_s, retry_s)
    if watch:
        work.watch(lambda: bool(signals))
    work.finish(math.inf if timeout_s is None else timeout_s)
    fields = {"restored": restored, "drained": work.drained, "bytes": work.drained_bytes}
    text = f"drained {len(work.drained)} ({format_size(work.drained_bytes)}) to {shared}"
    text = f"restored {len(restored)}, {text}" if restore else text
    print_result({**fields, "kept": work.kept}, text, as_json)
