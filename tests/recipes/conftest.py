import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
from running import ROOT, on_cluster, require, stoker

PAGE = ROOT / "docs/recipes.md"
SCRATCH = "/scratch/me"
STOKER_RUN = re.compile(r"^stoker run .* -- \\\n", re.MULTILINE)
# The reader has activated an environment, and waits for each job.
PRELUDE = """PATH=$TRAINING/bin:$PATH
sbatch() { command sbatch --wait "$@"; }
"""


@dataclass(frozen=True)
class Job:
    """What a recipe left behind: the logs of its jobs, and the folder of their outputs."""

    log: str
    out: Path
    submit_again: Callable[[], "Job"]


@dataclass(frozen=True)
class Reader:
    """Follows a section of the page. Each job gets its own copy of `inputs` as /scratch/me."""

    inputs: Path

    def follow(self, heading, environment, nodes=2, env=None):
        """Return the recipe's job, and the same job with its `stoker run` line taken out."""
        section = PAGE.read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
        section = section.replace("~/envs/torch", str(environment))
        blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", section, re.DOTALL | re.MULTILINE))
        plain_script, count = STOKER_RUN.subn("", blocks["bash"])
        assert count == 1
        plain_commands = re.sub(r"^stoker .*\n", "", blocks["sh"], flags=re.MULTILINE)
        # The ranks of all nodes share this machine's cores.
        env = {"OMP_NUM_THREADS": 1, "TRAINING": environment} | (env or {})
        served = self._submit("served", blocks["bash"], blocks["sh"], nodes, env)
        plain = self._submit("plain", plain_script, plain_commands, nodes, env)
        assert "stoker:" not in plain.log
        assert "stoker: warning" not in served.log, served.log
        for line in blocks["text"].splitlines():
            assert re.search(with_any_figures(line), served.log), (line, served.log)
        return served, plain

    def _submit(self, name, script, commands, nodes, env):
        scratch = shutil.copytree(self.inputs, self.inputs.with_name(name), symlinks=True)
        project = scratch / "project"
        stoker("init", project)
        (script_name,) = re.findall(r"^sbatch (\S+)$", commands, re.MULTILINE)
        (project / script_name).write_text(script.replace(SCRATCH, str(scratch)))
        typed = PRELUDE + commands.replace(SCRATCH, str(scratch))

        def submit():
            done = on_cluster(nodes, "bash", "-euc", typed, cwd=project, env=env, status=None)
            log = "".join(path.read_text() for path in sorted(project.glob("slurm-*.out")))
            assert done.returncode == 0, done.stderr + log
            assert "left in local scratch" not in done.stderr
            return Job(log.replace(str(scratch), SCRATCH), scratch / "run", submit)

        return submit()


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
