"""The result of one check of `stoker doctor` or `stoker check`, and how a list of them is shown."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Check:
    name: str
    # A warning limits what can run or be told, and a failure stops what was asked for.
    status: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str = ""


def have_passed(checks: Sequence[Check]) -> bool:
    return all(check.status != "failed" for check in checks)


def as_fields(checks: Sequence[Check]) -> dict[str, Any]:
    return {"format_version": 1, "ok": have_passed(checks), "checks": list(map(asdict, checks))}


def render(checks: Sequence[Check]) -> str:
    width = max(len(check.name) for check in checks)
    rows: list[str] = []
    for check in checks:
        start = f"{check.status:7}  {check.name:{width}}  "
        lines = [*check.detail.splitlines(), *check.remedy.splitlines()]
        rows.append(start + f"\n{' ' * len(start)}".join(lines))
    return "\n".join(rows)
