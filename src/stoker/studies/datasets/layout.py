"""Where a dataset's files and its pack lie, and how the one is made from the other."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel

from stoker.cluster.tiers import lustre
from stoker.config.fields import expand_path
from stoker.config.settings import Settings
from stoker.config.storage import MAX_FILES
from stoker.errors import StokerError
from stoker.store import packs
from stoker.studies.datasets.recipes import FileList, Synthetic, recipe_of


class Packing(BaseModel, frozen=True):
    """A dataset's files, its pack, and the options with which it is packed."""

    name: str
    source: Path | None
    pack: Path
    is_builtin: bool
    """Whether Stoker writes the source: from a recipe, or else as the built-in digits."""
    codec: str
    partition_bytes: int
    broadcast: list[str]
    recipe: Synthetic | FileList | None = None
    stripe_count: int | None = None

    @classmethod
    def of(cls, settings: Settings, name: str) -> Packing:
        dataset, stem = settings.datasets[name], quote(name, safe="")
        shared = next((tier for tier in settings.tiers.values() if not tier.local), None)
        home = expand_path(shared.path) if shared else Path.cwd()
        recipe = recipe_of(dataset)
        is_written = dataset.builtin is not None or recipe is not None
        given = None if dataset.file_list else dataset.path
        return cls(
            name=name,
            source=given or (home / "data" / stem if is_written else None),
            pack=dataset.pack or (home if shared else home / "packs") / f"{stem}.pack",
            is_builtin=is_written,
            codec=dataset.codec,
            partition_bytes=dataset.partition_size,
            broadcast=dataset.broadcast,
            recipe=recipe,
            stripe_count=shared.stripe_count if shared and not dataset.pack else None,
        )

    @property
    def is_synthetic(self) -> bool:
        return isinstance(self.recipe, Synthetic)

    def for_nodes(self, nodes: int) -> Packing:
        """Multiply one node's synthetic dataset. The result has files and a pack of its own."""
        assert self.source and isinstance(self.recipe, Synthetic)
        if nodes == 1:
            return self
        if (files := self.recipe.files * nodes) > MAX_FILES:
            raise StokerError(
                f"datasets.{self.name} would have {files:,} files on {nodes:,} nodes, and the "
                f"limit is {MAX_FILES:,}. Lower files_per_node."
            )
        ending = f"-{nodes}-nodes"
        changes = {
            "name": self.name + ending,
            "source": self.source.with_name(self.source.name + ending),
            "pack": self.pack.with_stem(self.pack.stem + ending),
            "recipe": self.recipe.model_copy(update={"files": files}),
        }
        return self.model_copy(update=changes)

    def has_source(self) -> bool:
        return self.source is not None and self.source.exists()

    def can_do_without_source(self) -> bool:
        return self.source is None or packs.is_pack_of(self.pack, [self.source])


def write_pack(packing: Packing, loss_remedy: str | None) -> packs.NewPack:
    """Names that Stoker laid out itself may go without consent, unless listed files were lost."""
    assert packing.source
    if isinstance(packing.recipe, FileList):
        packs.close_to_nonreaders(packing.source, packing.recipe.path)
    if packing.stripe_count is not None:
        packing.pack.mkdir(parents=True, exist_ok=True)
        lustre.set_stripes(packing.pack, packing.stripe_count)
    lost_files = loss_marker(packing.source) if packing.recipe else None
    made = packs.pack(
        [packing.source],
        packing.pack,
        codec=packing.codec,
        partition_bytes=packing.partition_bytes,
        broadcast=packing.broadcast,
        is_generated=lost_files is not None and not lost_files.exists(),
        loss_remedy=loss_remedy,
    )
    if lost_files:
        lost_files.unlink(missing_ok=True)
    return made


def loss_marker(folder: Path) -> Path:
    """Name the file which says that a file list's earlier layout led to files that were gone."""
    return folder.with_name(f".{folder.name}.lost")


def check_present(packing: Packing) -> None:
    if packing.source is None:
        packs.header(packing.pack)
    elif packing.source.is_file():
        remedy = "Pack an archive with `stoker pack`, and give the dataset that `pack`."
        raise StokerError(f"the dataset {packing.source} is not a folder. {remedy}")
    elif not packing.has_source() and not packing.can_do_without_source():
        key = f"datasets.{packing.name}.path"
        raise StokerError(f"the dataset {packing.source} does not exist. Correct {key}.")
