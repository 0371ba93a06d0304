"""Options and output that several commands share."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import click

# Existence and permissions are checked where a path is used, which can name a remedy.
PATH = click.Path(path_type=Path, readable=False)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def print_result(fields: dict[str, Any], text: str, as_json: bool) -> None:
    click.echo(os.fsencode(json.dumps(fields, default=str) if as_json else text))
