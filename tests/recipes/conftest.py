import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
from running import ROOT, on_cluster, require, stoker

PAGE = ROOT / "docs/recipes.md"
SCRATCH = "/scratch/me"
STOKER_RUN = re.compile(r'^.*stoker(", "| )run\b.*\n', re.MULTILINE)
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# The reader has activated an environment, and waits for each job.
PRELUDE = """PATH=$TRAINING/bin:$PATH
sbatch() { command sbatch --wait "$@"; }
"""
# A launcher has its results before its jobs have ended.
EPILOGUE = "while [[ $(squeue --noheader) ]]; do sleep 0.2; done"


@dataclass(frozen=True)
class Job:
    """What a recipe left behind: the logs of its jobs, and the folder of their outputs."""

    log: str
    out: Path
    submit_again: Callable[..., "Job"]
    """Takes other commands than the first time, or none."""


@dataclass(frozen=True)
class Reader:
    """Follows a section of the page. Each job gets its own copy of `inputs` as /scratch/me."""

    inputs: Path

    def follow(self, heading, environment, nodes=2, env=None, between=None):
        """Return the job of the first blocks, and the same job without its `stoker run` line.

        With `between`, the first of them runs twice, and that function gets its first run.
        """
        section = section_of(heading).replace("~/envs/torch", str(environment))
        blocks = dict(reversed(BLOCK.findall(section)))
        script = BLOCK.findall(section)[0][1]
        (name,) = re.findall(r"[Ss]ave\s(?:this|it)\sas\s`(\S+)`", section)
        plain_script, count = STOKER_RUN.subn("", script)
        assert count == 1
        plain_commands = re.sub(r"^stoker .*\n", "", blocks["sh"], flags=re.MULTILINE)
        # The ranks of all nodes share this machine's cores.
        env = {"OMP_NUM_THREADS": 1, "TRAINING": environment} | (env or {})
        served = self._submit("served", name, script, blocks["sh"], nodes, env)
        if between:
            between(served)
            served = served.submit_again()
        plain = self._submit("plain", name, plain_script, plain_commands, nodes, env)
        assert "stoker:" not in plain.log, plain.log
        assert "stoker: warning" not in served.log, served.log
        for line in blocks["text"].splitlines():
            assert re.search(with_any_figures(line), served.log), (line, served.log)
        return served, plain

    def last_commands(self, heading):
        return dict(BLOCK.findall(section_of(heading)))["sh"]

    def _submit(self, name, script_name, script, commands, nodes, env):
        scratch = shutil.copytree(self.inputs, self.inputs.with_name(name), symlinks=True)
        project = scratch / "project"
        stoker("init", project)
        (project / script_name).write_text(script.replace(SCRATCH, str(scratch)))
        out = scratch / "runs" / Path(script_name).stem

        def submit(commands=commands):
            typed = PRELUDE + commands.replace(SCRATCH, str(scratch)) + EPILOGUE
            done = on_cluster(nodes, "bash", "-euc", typed, cwd=project, env=env, status=None)
            logs = [*project.glob("slurm-*.out"), *out.glob(".submitit/**/*_log.*")]
            log = done.stdout + done.stderr + "".join(path.read_text() for path in sorted(logs))
            assert done.returncode == 0, log
            assert "left in local scratch" not in done.stderr
            return Job(log.replace(str(scratch), SCRATCH), out, submit)

        return submit()


def section_of(heading):
    return PAGE.read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]


def with_any_figures(line):
    """A pattern for a line of output, in which numbers and sizes may differ."""
    parts = re.split(r"\d+(?:[.,]\d+)*(?: [kMG]?B\b)?", line)
    return r"[\d.,]+(?: [kMG]?B\b)?".join(map(re.escape, parts))


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path / "inputs")


@pytest.fixture
def environment():
    """Finds an environment of .envs/ by its name."""

    def find(name):
        path = ROOT / ".envs" / name
        require(path.exists(), f"{path} is missing. Run `scripts/setup {name}`.")
        return path.resolve()

    return find
