"""Writes workflow/schemas/ for editors and other programs: `python -m stoker.project.schemas`."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, create_model

from stoker.config.plan import Plan
from stoker.config.settings import Settings
from stoker.config.site import Site
from stoker.studies.engine.node_rates import NodeRate
from stoker.studies.engine.records import JobRecord
from stoker.studies.registry import STUDIES
from stoker.studies.scaling.records import PointRecord
from stoker.studies.scaling.table import PointRow
from stoker.studies.survey.rows import SkippedLog, SurveyedJob

# The row of each table in results/, by the table's name.
_ROWS: dict[str, Any] = {
    "scaling": PointRow,
    "scaling_nodes": NodeRate,
    **{name + row.part: row for name, study in STUDIES.items() for row in study.rows},
    "baseline_nodes": NodeRate,
    "survey": SurveyedJob,
    "survey_skipped": SkippedLog,
}

RECORDS: dict[str, type[BaseModel]] = {
    "config": Settings,
    "site": Site,
    "plan": Plan,
    "point": PointRecord,
    "job": JobRecord,
    "tables": create_model("Tables", **_ROWS),
}

if __name__ == "__main__":
    for name, record in RECORDS.items():
        text = json.dumps(record.model_json_schema(), indent=2)
        Path(f"workflow/schemas/{name}.schema.json").write_text(text + "\n")
