"""What a project gets that Stoker's checkout does not."""

import re

from running import run, stoker


def test_a_project_has_its_own_readme_and_only_the_targets_that_it_names(tmp_path):
    stoker("init", tmp_path)
    readme = (tmp_path / "README.md").read_text()
    targets = re.findall(r"^([\w-]+):", (tmp_path / "Makefile").read_text(), re.MULTILINE)
    assert sorted(targets) == sorted(set(re.findall(r"^make (\w+)", readme, re.MULTILINE)))
    assert "No rule to make target" in run("make", "test", cwd=tmp_path, status=2).stderr


def test_a_folder_keeps_the_readme_that_it_has(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    stoker("init", tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine"
    assert (tmp_path / "Snakefile").exists()
