"""The results that a rule of `stoker advise` can give."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Remedy:
    """What `stoker run` is to do. The remedies of all findings add up to one command."""

    cache: tuple[str, ...] = ()
    # Folders to pack and mount.
    mount: tuple[str, ...] = ()
    buffer: tuple[str, ...] = ()
    pack_options: tuple[str, ...] = ()
    run_options: tuple[str, ...] = ()
    # Those of `cache` whose small files `--packs` is to keep.
    packed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Finding:
    """One fault that a rule found, with its evidence and a fix to paste."""

    rule: str
    evidence: str
    fix: str
    # The seconds that a rank spent on the fault, which is the most that the fix can save.
    cost_s: float
    # The numbers behind the evidence, for programs.
    figures: dict[str, float] = field(default_factory=dict)
    # What gains more than the fix, at the price of some preparation.
    next_step: str = ""
    # None if the fix is a change to the script or to the job's request.
    remedy: Remedy | None = None


class RuleSkipped(Exception):
    """The logs lack what a rule needs. The message ends a sentence that names the rule."""
