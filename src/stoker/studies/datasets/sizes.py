"""How large a dataset is, as far as that can be told without walking it."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import NamedTuple

from stoker.errors import StokerError
from stoker.store import packs
from stoker.studies.datasets.layout import Packing
from stoker.studies.datasets.recipes import Synthetic
from stoker.studies.engine.records import JobRecord, project_folder

_DIGITS = 5000
_BYTES_PER_DIGIT = 280


class DatasetSize(NamedTuple):
    files: int
    bytes: int
    stored_bytes: int | None = None
    """In its pack, once that is made."""


def of(packing: Packing, record: JobRecord | None) -> DatasetSize | None:
    """`record` is that of its latest packing, which may have been of other files."""
    if record and _is_of_same_files(record, packing):
        return DatasetSize(*(getattr(record, "pack", {})[key] for key in DatasetSize._fields))
    if isinstance(packing.recipe, Synthetic):
        return _of_recipe(packing.recipe)
    if packing.is_builtin:
        return None if packing.recipe else DatasetSize(_DIGITS, _DIGITS * _BYTES_PER_DIGIT)
    return None if packing.has_source() else _of_pack(packing.pack)


def _is_of_same_files(record: JobRecord, packing: Packing) -> bool:
    if not record.fingerprint:
        return False
    keys = {"source", "recipe"} if packing.source else {"source", "pack"}
    then = {k: v for k, v in record.fingerprint.settings.get("packing", {}).items() if k in keys}
    now = packing.model_dump(mode="json", include=keys, exclude_defaults=True)
    was = record.fingerprint.model_copy(update={"settings": then})
    return not was.difference(was.model_copy(update={"settings": now, "project": project_folder()}))


@functools.cache
def _of_recipe(recipe: Synthetic) -> DatasetSize:
    # Its image libraries are slow to import.
    from stoker.studies.datasets import synthetic

    return DatasetSize(recipe.files, synthetic.expected_bytes(recipe))


@functools.cache
def _of_pack(pack: Path) -> DatasetSize | None:
    try:
        info = packs.info(pack)
    except StokerError:
        return None
    return DatasetSize(info.files, info.bytes, info.stored_bytes)
