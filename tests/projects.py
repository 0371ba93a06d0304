"""A project made by `stoker init`, as the workflow and cluster tests use it."""

import csv
import json
import re
from dataclasses import dataclass
from pathlib import Path

from running import run, stoker


@dataclass
class Project:
    folder: Path

    @classmethod
    def create(cls, folder):
        stoker("init", folder)
        run("make", "setup", cwd=folder)
        return cls(folder)

    def snakemake(self, *words, **options):
        return run("snakemake", "--cores=2", *words, cwd=self.folder, **options)

    def configure(self, **settings):
        (self.folder / "config.yaml").write_text(json.dumps(settings, default=str))

    def short_demo(self, **options):
        """Run `make demo` with too few files, repeats and sizes for its results to mean much."""
        short = {"datasets": {"pictures": {"files_per_node": 128}}, "scaling": {"nodes": [2]}}
        (self.folder / "short.yaml").write_text(json.dumps(short))
        sizes = "--files 1000 --repeats 2 --overlay short.yaml"
        words = ["--no-print-directory", "demo", f"DEMO={sizes}"]
        return run("make", *words, cwd=self.folder, **options)

    def rows(self, name="scaling"):
        with (self.folder / f"results/{name}.csv").open() as table:
            return list(csv.DictReader(table))

    def records(self, launcher):
        paths = sorted(self.folder.glob(f"results/scaling/{launcher}/*/*/*.json"))
        return [json.loads(path.read_text()) for path in paths]

    def planned(self, *words):
        """Return the files that a run would write."""
        said = self.snakemake("--dry-run", *words).stdout
        outputs = re.findall(r"^ +output: (.*)", said, re.MULTILINE)
        return {path.removesuffix(" (update)") for line in outputs for path in line.split(", ")}

    def files(self):
        """Return the time and content of each result, dataset and pack."""
        paths = (p for top in ("results", "data", "packs") for p in (self.folder / top).rglob("*"))
        return {
            str(path.relative_to(self.folder)): (path.stat().st_mtime_ns, path.read_bytes())
            for path in filter(Path.is_file, paths)
        }
