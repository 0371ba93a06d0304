"""Puts a survey in the forms that `stoker survey` prints."""

from typing import Any

from tabulate import tabulate

from stoker.quantities import counted, format_size
from stoker.studies.survey import rows
from stoker.studies.survey.jobs import CURES
from stoker.studies.survey.rows import Survey, SurveyedJob

FORMAT_VERSION = 1


def fields(survey: Survey) -> dict[str, Any]:
    def job_fields(job: SurveyedJob) -> dict[str, Any]:
        job_id = int(job.job_id) if job.job_id.isdecimal() else job.job_id
        return job.model_dump() | {"job_id": job_id, "findings": job.findings.split()}

    return {
        "format_version": FORMAT_VERSION,
        "jobs": list(map(job_fields, survey.jobs)),
        "users": rows.by_user(rows.table_of(SurveyedJob, survey.jobs)).to_dict("records"),
        "skipped": [one.model_dump() for one in survey.skipped],
        "logs": survey.logs,
        "new_logs": survey.new_logs,
    }


def render(survey: Survey) -> str:
    headings = ["job_id", "user", "program", "start (UTC)", "nprocs", "run_s", "io_s"]
    headings += ["lost (process-h)", "files", "read", "written", "findings"]
    cells = [
        [
            *(job.job_id, job.user, job.program, job.start[:16].replace("T", " ")),
            *(f"{job.nprocs:,}", f"{job.run_s:,.1f}", f"{job.io_s:,.1f}"),
            *(f"{job.lost_process_hours:,.3f}", f"{job.files:,}"),
            *(format_size(job.bytes_read), format_size(job.bytes_written), job.findings),
        ]
        for job in survey.jobs
    ]
    alignments = ["left"] * 4 + ["right"] * 7 + ["left"]
    found = dict.fromkeys(rule for job in survey.jobs for rule in job.findings.split())
    total = (
        f"{counted(len(survey.jobs), 'job')} from {counted(survey.logs, 'log')}, "
        f"{survey.new_logs:,} of them new and {len(survey.skipped):,} skipped."
    )
    parts = [
        tabulate(cells, headings, "plain", disable_numparse=True, colalign=alignments),
        "\n".join(f"{rule}: {CURES[rule]}" for rule in found if rule in CURES),
        total,
    ]
    return "\n\n".join(filter(None, parts))
