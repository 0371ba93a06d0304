"""Writes docs/reference.md: `python -m stoker.cli.reference`, in Stoker's checkout.

The page has the first sentence of each command's and option's help, of each key's description and
of each shell helper's comment. So that sentence must stand alone, and detail goes after it.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo

from stoker.cli import stoker
from stoker.config.settings import Settings
from stoker.config.site import Site

PAGE = Path("docs/reference.md")
SHELL_FILES = [Path("scripts/stoker.sh"), Path("scripts/checkpoint.sh")]

_OPENING = """# Reference

<!-- Written by `python -m stoker.cli.reference`. Edit the help texts, and not this page. -->

Each entry has its default in brackets. `stoker COMMAND --help` and the descriptions in
[workflow/schemas/](../workflow/schemas) say more.

## Commands

Most commands take `--json`, and then print one JSON object. A failure gives status 1, and wrong
usage 2. `run` and `profile` give 125 for both. In sizes, `M` and `MiB` are binary, and `MB` is
decimal. `stoker internal` is for the workflow, and may change."""
_KEYS = """## Keys

The files are YAML of at most 1 MiB, and an unknown key is an error. Times are written as in Slurm,
or like `90s` and `2h`. A single value stands for a list of one. Paths may use `~`, `$NAME` and
`${NAME:-DEFAULT}`. Snakemake's `--configfile FILE` and `--config KEY=VALUE` override config.yaml
key by key. A study has at most 10,000 jobs."""
_UNITS = {
    "B": {"G": 1 << 30, "M": 1 << 20, "K": 1 << 10, "MB": 10**6, "B": 1},
    "s": {"h": 3600, "min": 60, "s": 1},
}


def page(checkout: Path) -> str:
    described: set[tuple[str, str]] = set()
    parts = [
        _OPENING,
        *_commands(stoker, "stoker"),
        "## Shell helpers",
        "\n".join(line for path in SHELL_FILES for line in _helpers(checkout / path)),
        _KEYS,
        *_sections("A site file", Site, described),
        *_sections("config.yaml", Settings, described),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=\.) |(?:^| )\[default", " ".join(text.split()))[0]


def _entry(name: str, default: str, text: str) -> str:
    return f"- `{name}`{f' ({default})' if default else ''}: {text}"


def _commands(group: click.Group, prefix: str) -> Iterator[str]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if command is None or name == "internal":
            continue
        if isinstance(command, click.Group):
            yield from _commands(command, f"{prefix} {name}")
            continue
        usage = " ".join([prefix, name, *command.collect_usage_pieces(context)[1:]])
        yield f"**`{usage}`**: {_first_sentence(command.help or '')}"
        options = (one for one in command.params if isinstance(one, click.Option))
        yield "\n".join(_option(one, context) for one in options if one.name != "as_json")


def _option(option: click.Option, context: click.Context) -> str:
    name = "/".join(option.opts)
    usage = name if option.is_flag else f"{name} {option.make_metavar(context)}"
    defaults = [f"`${option.envvar}`"] if option.envvar else []
    defaults += [f"`{option.default}`"] if type(option.default) in (str, int) else []
    return _entry(usage, ", or ".join(defaults), _first_sentence(option.help or ""))


def _helpers(script: Path) -> Iterator[str]:
    for usage, comment in re.findall(r"\n# (stoker_.*)\n((?:#.*\n)+)", script.read_text()):
        yield _entry(usage, "", _first_sentence(comment.replace("#", "")))


def _sections(
    title: str, record: type[BaseModel], described: set[tuple[str, str]], prefix: str = ""
) -> Iterator[str]:
    """Yield a record's keys, and then the records within it. Each key is explained only once."""
    entries, repeated, inner = [], [], []
    for key, field in record.model_fields.items():
        text, default = _first_sentence(_description(record, key)), _default(field)
        types = list(_types_in(field.annotation))
        choices = [f"`{one}`" for t in types if get_origin(t) is Literal for one in get_args(t)]
        if sections := [t for t in types if isinstance(t, type) and issubclass(t, BaseModel)]:
            name = f"{prefix}{key}{'.NAME' if get_origin(field.annotation) is dict else ''}"
            inner.append((name, text, sections[0]))
        elif (key, text) in described:
            repeated.append(f"`{key}` ({default})" if default else f"`{key}`")
        else:
            described.add((key, text))
            if any(choice not in default + text for choice in choices):
                text += f" Choices: {', '.join(choices)}."
            entries.append(_entry(key, default, text))
    if repeated:
        entries.append(f"- As above: {', '.join(repeated)}")
    yield title if prefix else f"### {title}"
    yield "\n".join(entries)
    for name, text, section in inner:
        yield from _sections(f"**`{name}`**: {text}", section, described, f"{name}.")


def _description(record: type[BaseModel], key: str) -> str:
    """A subclass that only changes a key's default keeps its parent's description."""
    for parent in record.mro():
        field: FieldInfo | None = getattr(parent, "model_fields", {}).get(key)
        if field and field.description:
            return field.description
    raise ValueError(f"{record.__name__}.{key} has no description. Give it a docstring.")


def _types_in(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _types_in(argument)


def _default(field: FieldInfo) -> str:
    """Spell a default as a user would write it."""
    if field.is_required():
        return "required"
    if field.default is None or field.default is False or isinstance(field.default, BaseModel):
        return ""
    dumped = TypeAdapter(field.rebuild_annotation()).dump_python(field.default, mode="json")
    values = dumped if isinstance(dumped, list | dict) else [dumped]
    return ",".join(f"`{_with_largest_unit(value)}`" for value in values)


def _with_largest_unit(value: object) -> str:
    if not (match := re.fullmatch(r"(\d+)([Bs])", str(value))):
        return "true" if value is True else str(value).removesuffix(".0")
    count, units = int(match[1]), _UNITS[match[2]]
    return next(f"{count // size}{unit}" for unit, size in units.items() if count % size == 0)


if __name__ == "__main__":
    PAGE.write_text(page(Path()))
