"""`stoker doctor`."""

from pathlib import Path

import click

from stoker import checks
from stoker.cli.options import PATH, json_option, print_result
from stoker.quantities import parse_time


@click.command()
@click.option("--config", type=PATH, metavar="FILE", help="By default, the project's config.yaml.")
@click.option("--site", metavar="NAME", help="A site or its file, in place of the config's.")
@click.option("--account", metavar="NAME", help="A Slurm account, in place of the config's.")
@click.option("--draft", type=PATH, metavar="FILE", help="Write a new site file, and check it.")
@click.option("--launch", is_flag=True, help="Run a job on 2 nodes, for at most 5 minutes.")
@click.option("--wait", default="30min", metavar="TIME", help="How long it may queue (30min).")
@json_option
def doctor(
    config: Path | None,
    site: str | None,
    account: str | None,
    draft: Path | None,
    launch: bool,
    wait: str,
    as_json: bool,
) -> int:
    """Check Slurm, MPI, GPUs, tiers, environments, IOR and Darshan, and name each remedy.

    It runs a short `stoker check` in each shared tier. Without --launch, it submits nothing. The
    status is 1 if a check has failed.
    """
    from stoker.project.doctor import run_checks

    if site and draft:
        raise click.UsageError("--draft checks the site that it writes, so leave --site out.")
    asked = run_checks.DoctorOptions(config, site, account, draft, launch, parse_time(wait))
    found = run_checks.run(asked)
    print_result(checks.as_fields(found), checks.render(found), as_json)
    return int(not checks.have_passed(found))
