"""The `survey` section of config.yaml."""

from stoker.config.fields import ExpandedPath, NonEmptyList, Record


class SurveySettings(Record):
    logs: NonEmptyList[ExpandedPath]
    """Darshan logs, or folders that hold them."""
    hide_names: bool = False
    """Whether jobs, users and programs get numbers for names. The report still shows your config,
    and with it the paths in `logs`.
    """
