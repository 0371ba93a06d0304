"""`stoker parse darshan`."""

from pathlib import Path

import click

from stoker.cli.options import PATH, json_option, print_result
from stoker.errors import notice

logs_argument = click.argument("logs", metavar="LOG_OR_DIR...", nargs=-1, required=True, type=PATH)
under_option = click.option(
    "--under", metavar="PREFIX", help="Count only the files at or below this path."
)


@click.command()
@logs_argument
@under_option
@json_option
def darshan(logs: tuple[Path, ...], under: str | None, as_json: bool) -> None:
    """Merge a job's Darshan logs into totals, rates and size distributions.

    A folder stands for its logs or, if it has none, those of its subfolders. Logs of several jobs
    are refused, and so is a damaged log. A .darshan_partial file is skipped, and makes the job
    partial. The mmap log of a killed process counts, but it has no checksum.

    \b
    Keys of --json:
      nprocs, partial, partial_modules, logs, skipped, notices
      posix, stdio  files, records, opens, reads, writes, seeks, bytes_read,
                    bytes_written, median_file_bytes and file_sizes (by the
                    furthest byte used); read_s, write_s and meta_s, summed
                    over threads; read_mib_per_s and write_mib_per_s, over
                    read_span_s or write_span_s, from the first call to the last
      posix only    stats, fsyncs, read_sizes, sequential_share,
                    consecutive_share, and zero_length_reads, which is an
                    estimate unless zero_length_reads_exact is true
      dxt           counts and bytes of the traced calls, or null
      balance       ranks, max_over_mean of their bytes read, and unit
    """
    from stoker.analysis.darshan import job, summary, text

    fields = summary.summarize(job.load(logs).under(under))
    for message in fields["notices"]:
        notice(message)
    print_result(fields, text.render(fields), as_json)
