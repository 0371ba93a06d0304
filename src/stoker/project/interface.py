"""All that a project's Snakefile and rules may call. Later releases keep these names working."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from stoker.errors import StokerError
from stoker.project.session import REPORT, SnakemakeRun, one_line_errors
from stoker.project.triggers import Triggers
from stoker.studies.engine.jobs import Job, record_path
from stoker.studies.registry import SPECS
from stoker.studies.tabulating import BASELINE_TABLES, TABLES, Tabulation, tables_of

_SURVEY = "results/survey.csv"
# Snakemake reports this as a missing input, or else takes the file as one that no rule makes.
_NO_SUCH_JOB = "a job of this name in the config"

Wildcards = Mapping[str, str]
Inputs = Callable[[Wildcards], list[str]]


class Project:
    """A project's config and site, as the inputs, resources and parameters of its rules."""

    def __init__(self, workflow: Any) -> None:
        with one_line_errors():
            self._run = SnakemakeRun(workflow)
        self._triggers = Triggers(self._run)

    def target(self, study: str) -> Inputs:
        """List what a study's target makes. `all` stands for each study that the config enables."""
        return _guarded(lambda _: self._files(study))

    def inputs(self, rule: str) -> Inputs:
        """List the records that a job of this rule builds on."""
        return _guarded(lambda wildcards: self._inputs(self._find(rule, wildcards)))

    def resources(self, rule: str) -> dict[str, Any]:
        """Give a job of this rule its sbatch options and its cost."""

        def sbatch(wildcards: Wildcards) -> str:
            return shlex.join(self._run.planner.sbatch_options(self._job(rule, wildcards).shape))

        def node_seconds(wildcards: Wildcards) -> int:
            shape = self._job(rule, wildcards).shape
            return shape.nodes * shape.time_s

        return {"sbatch": sbatch, "node_seconds": node_seconds}

    def priority(self, rule: str) -> Callable[[Wildcards], int]:
        """Keep this rule's jobs in the order that their study gave them."""
        return lambda wildcards: self._run.jobs.priority(self._job(rule, wildcards))

    def job(self, wildcards: Wildcards, output: Sequence[str]) -> str:
        """The parameter of `stoker internal run-job`."""
        return self._run.freshness.to_run(self._run.jobs[Path(output[0])]).as_argument()

    def records(self, study: str) -> Inputs:
        """List what a study's tables are made from."""
        return _guarded(lambda _: self._table_inputs(study))

    def tabulation(self, wildcards: Wildcards, output: Sequence[str]) -> str:
        """What `stoker internal tabulate` reads."""
        return self._tabulation(TABLES[Path(output[0])]).dump()

    def tables(self, wildcards: Wildcards) -> list[str]:
        """List the tables of this run's studies, so that the report waits for them alone."""
        tables = [str(table) for table, study in TABLES.items() if study in self._run.studies]
        tables += [_SURVEY] * ("survey" in self._run.studies)
        # A run with nothing to do would end with status 0, whatever the verdicts are.
        return [*tables, *(self.always(wildcards) if self._run.planner.settings.expect else [])]

    def always(self, wildcards: Wildcards) -> list[str]:
        """The input of a rule that runs every time."""
        with one_line_errors():
            return [self._triggers.marker(Path(REPORT), is_outdated=True)]

    def survey_arguments(self, wildcards: Wildcards) -> list[str]:
        """The arguments of `stoker survey`."""
        with one_line_errors():
            if not (section := self._run.planner.settings.survey):
                raise StokerError("survey.logs is missing. Name the folder of Darshan logs in it.")
            if missing := [path for path in section.logs if not path.exists()]:
                raise StokerError(f"survey.logs names {missing[0]}, which is missing. Correct it.")
        return [*["--hide-names"] * section.hide_names, "--", *map(str, section.logs)]

    def start(self) -> None:
        """For `onstart`: refuses a run that could cost too much."""
        self._run.start()

    def finish(self) -> None:
        """For `onsuccess`: judges the expectations, runs `papers`, and names the jobs that failed."""
        self._run.finish()

    def write_partial_tables(self) -> None:
        """For `onerror`: tabulates the jobs that have finished."""
        self._run.write_partial_tables()

    def _files(self, study: str) -> list[str]:
        if study == "pack":
            return self._records(self._run.jobs.records(study))
        if study == "survey":
            return [_SURVEY, REPORT]
        if study == "all":
            return [path for name in ("pack", *self._run.enabled) for path in self._files(name)]
        return [*map(str, tables_of(study)), REPORT]

    def _records(self, paths: list[Path]) -> list[str]:
        return self._triggers.records(paths)

    def _inputs(self, job: Job | None) -> list[str]:
        if not job:
            return [_NO_SUCH_JOB]
        marker = self._triggers.marker(job.record, bool(self._run.freshness.reason(job)))
        return [*self._records([*job.inputs, *job.after]), marker]

    def _table_inputs(self, study: str) -> list[str]:
        """A prediction waits for the baseline if this run measures one, and never starts it."""
        tabulation = self._tabulation(study)
        wanted = set(self.tables({})) if tabulation.predict else set()
        return [
            *self._records(self._run.jobs.records(study)),
            *sorted(wanted.intersection(map(str, BASELINE_TABLES))),
            self._triggers.marker(tables_of(study)[0], not tabulation.is_current()),
        ]

    def _tabulation(self, study: str) -> Tabulation:
        run = self._run
        extras = (job for job in run.jobs.of_study(study).values() if job.is_extra)
        kept = [job.record for job in extras if not run.freshness.reason(job)]
        return Tabulation.plan(run.planner, study, [*run.jobs.records(study), *kept])

    def _find(self, rule: str, wildcards: Wildcards) -> Job | None:
        values = {key: unquote(value) for key, value in wildcards.items()}
        return self._run.jobs.find(record_path(SPECS[rule], values.pop("launcher", ""), values))

    def _job(self, rule: str, wildcards: Wildcards) -> Job:
        job = self._find(rule, wildcards)
        assert job
        return job


def _guarded(inputs: Inputs) -> Inputs:
    def guarded(wildcards: Wildcards) -> list[str]:
        with one_line_errors():
            return inputs(wildcards)

    return guarded
