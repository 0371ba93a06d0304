"""The `survey` section of config.yaml."""

from stoker.config.fields import ExpandedPath, NonEmptyList, Record


class SurveySettings(Record):
    logs: NonEmptyList[ExpandedPath]
    """Darshan logs, or folders that hold them at any depth."""
    hide_names: bool = False
    """Whether jobs, users and programs get numbers in place of their names."""
