"""`stoker advise`."""

from dataclasses import asdict
from pathlib import Path

import click

from stoker.cli.darshan import logs_argument, under_option
from stoker.cli.options import json_option, print_result
from stoker.errors import notice


@click.command()
@logs_argument
@under_option
@json_option
def advise(logs: tuple[Path, ...], under: str | None, as_json: bool) -> None:
    """Say where a job's time went, and print one command that cures what it can.

    The logs come from `stoker profile` or from a site's Darshan, as for `stoker parse darshan`.
    Give the dataset's path as PREFIX: checkpoints, imports and partial logs are judged wherever
    they are.

    The command keeps your launcher and its options, and holds for later jobs: it has shell
    expressions in place of this job's id, hosts and secrets, and the folder of all runs in place of
    one run's. A comment points out any argument that it cannot renew. It does not repeat variables
    that you set in front of `stoker profile`. srun's options are missing if you ran `srun stoker
    profile`, or if the logs are a site's.

    \b
    The rules, of which those with * need Stoker's own recorder:
      small-files          most files that were read are small
      repeated-reads       several ranks read the same large shared files
      mapped-reads         page faults on mapped files hold a rank up
      slow-storage *       steps wait for storage, for another reason
      slow-decoding *      steps wait for decoding
      slow-epoch-start *   each epoch waits for its loader to start
      stage-small-files    many files hold few of the bytes
      single-reader *      too few threads read, or nothing is read ahead
      too-many-readers *   many threads read large files
      metadata-storm *     many ranks list the same folders
      checkpoint-stall *   steps stand still while the job saves
      slow-saves *         saves are slow although buffered or small
      rank-imbalance       one rank reads more than its share
      python-imports       much Python code comes from a shared file system
      slow-compile *       compiling takes long, so keep the compiler's cache
      slow-start *         the start-up is long, for another reason
      partial-log          the logs are incomplete

    \b
    Keys of --json:
      time          total_s, startup_s, input_wait_s, checkpoint_s, other_s;
                    null unless `stoker profile` recorded a whole command
      time_details  imports_s, listing_s, loading_s and compiling_s of the
                    start-up; storage_s, loader_start_s and decoding_s of the
                    wait; the rank; the basis, which is steps or inferred
      findings      rule, evidence, fix, next_step, remedy, figures, and
                    cost_s, which is the most that the fix can save
      command, cautions, saves_at_most_s, unseen, skipped_rules
      mapped_files  path, size_bytes, nodes, major_faults, fault_s, is_served
    """
    from stoker.analysis.advice import ranking, text

    advice = ranking.advise(logs, under)
    for message in advice.notices:
        notice(message)
    print_result(asdict(advice), text.render(advice), as_json)
