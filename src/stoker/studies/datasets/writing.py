"""Writes the folder of a dataset that has none of its own."""

import tempfile
from pathlib import Path

from stoker.errors import StokerError
from stoker.files import write_atomically
from stoker.store import packs
from stoker.studies.datasets import file_lists, mnist, synthetic
from stoker.studies.datasets.layout import Packing, loss_marker
from stoker.studies.datasets.recipes import FileList, Synthetic


def write(packing: Packing) -> None:
    """Write the dataset's folder whole. One that Stoker did not write is never replaced."""
    folder, recipe = packing.source, packing.recipe
    assert folder
    if recipe is None:
        mnist.write(folder)
        return
    marker, wanted = folder.with_name(f".{folder.name}.recipe"), recipe.model_dump_json().encode()
    if folder.exists() and not marker.exists():
        raise StokerError(
            f"{folder} exists, and Stoker did not write it. Give the dataset another path."
        )
    if folder.exists() and marker.read_bytes() == wanted:
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder.parent) as scratch:
        draft = Path(scratch, "new")
        _fill(recipe, draft)
        if folder.exists():
            if not all(path.exists() for path in folder.rglob("*")):
                loss_marker(folder).touch()
            folder.rename(Path(scratch, "old"))
        write_atomically(marker, wanted)
        draft.rename(folder)


def _fill(recipe: Synthetic | FileList, folder: Path) -> None:
    if isinstance(recipe, Synthetic):
        synthetic.write(recipe, folder)
        return
    for relative, path in file_lists.lay_out(recipe, file_lists.read(recipe)).items():
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        (folder / relative).symlink_to(path)
    # The links show the list's paths and labels.
    packs.close_to_nonreaders(folder, recipe.path)
