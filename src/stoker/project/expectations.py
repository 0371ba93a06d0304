"""What the config's `expect` asks of a run. Only a config that has one pays for importing pandas."""

from collections.abc import Collection

from stoker.config.settings import Settings
from stoker.errors import notice
from stoker.studies.tabulating import RESULTS

_TABLE = RESULTS / "expect.csv"


def studies(settings: Settings) -> list[str]:
    """Check the expectations, and list the studies that they are about."""
    if not settings.expect:
        return []
    from stoker.studies.acceptance import readings, verdicts

    verdicts.check(settings)
    return [readings.layouts()[one.table].study for one in settings.expect.values()]


def conclude(settings: Settings, wanted: Collection[str]) -> int:
    """Write the table of verdicts. Print those on the `wanted` studies, and return their status."""
    if not wanted:
        return 0
    if not settings.expect:
        _TABLE.unlink(missing_ok=True)
        return 0
    from stoker.studies.acceptance import verdicts
    from stoker.studies.engine import tables

    found = verdicts.judge(RESULTS, settings.expect)
    tables.write(verdicts.table(found), _TABLE)
    own = [one for one in found if one.study in wanted]
    for one in reversed(own):
        notice(str(one))
    return verdicts.STATUS[own[0].verdict] if own else 0
