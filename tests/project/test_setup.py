"""Where `scripts/setup` puts environments. A stand-in for micromamba makes them at once."""

import os

import pytest
from running import run, stoker

# It is called as `micromamba env create --yes --quiet --prefix DIR --file FILE`.
MICROMAMBA = '#!/bin/sh\nmkdir "$6" && cp "$8" "$6/packages"\n'


@pytest.fixture
def set_up(tmp_path):
    """Makes the environment `mine` of a project, with every project's STOKER_ENVS the same."""
    (tmp_path / "micromamba").write_text(MICROMAMBA)
    (tmp_path / "micromamba").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "STOKER_ENVS": tmp_path / "envs"}

    def make(name, packages, **options):
        stoker("init", tmp_path / name)
        (tmp_path / name / "envs/mine.yaml").write_text(packages)
        run(tmp_path / name / "scripts/setup", "mine", env=env, **options)
        return tmp_path / name / ".envs/mine"

    return make


def test_one_project_never_replaces_the_environment_of_another(set_up, tmp_path):
    first = set_up("first", "one\n")
    second = set_up("second", "two\n")
    assert [(link / "packages").read_text() for link in (first, second)] == ["one\n", "two\n"]
    assert second.resolve().is_relative_to(tmp_path / "envs")


def test_a_set_up_that_was_cut_short_is_made_again_in_its_place(set_up, tmp_path):
    link = set_up("first", "one\n")
    link.with_name(".mine.started").touch()
    assert set_up("first", "two\n").resolve() == tmp_path / "envs/mine"
    assert (link / "packages").read_text() == "two\n"


def test_a_folder_that_no_set_up_made_is_left_alone(set_up, tmp_path):
    (tmp_path / "envs/mine/precious").mkdir(parents=True)
    set_up("first", "one\n", status=1)
    assert (tmp_path / "envs/mine/precious").exists()
