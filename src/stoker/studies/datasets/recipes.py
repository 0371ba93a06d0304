"""Describes the datasets that Stoker lays out for itself: synthetic ones and file lists."""

from pathlib import Path

from pydantic import BaseModel

from stoker.config.storage import Dataset, ShapeName
from stoker.errors import StokerError


class Synthetic(BaseModel, frozen=True):
    shape: ShapeName
    files: int
    scale: float = 1
    seed: int = 0


class FileList(BaseModel, frozen=True):
    path: Path
    root: Path
    """What its relative paths start from."""
    changed_ns: int


def recipe_of(dataset: Dataset) -> Synthetic | FileList | None:
    if dataset.synthetic:
        files = dataset.files_per_node or dataset.files
        return Synthetic(
            shape=dataset.synthetic, files=files, scale=dataset.scale, seed=dataset.seed
        )
    if not dataset.file_list:
        return None
    if not dataset.file_list.is_file():
        raise StokerError(f"the file list {dataset.file_list} is not a file. Correct file_list.")
    root = dataset.path or dataset.file_list.parent
    return FileList(
        path=dataset.file_list, root=root, changed_ns=dataset.file_list.stat().st_mtime_ns
    )
