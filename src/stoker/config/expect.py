"""The `expect` section of config.yaml: bounds on the figures in the studies' tables."""

import re
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema, model_validator

from stoker.config.fields import AnyCase, Line, NonEmptyList, Record
from stoker.errors import StokerError
from stoker.quantities import parse_size

_AMOUNT = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)\s*(\D*)", re.IGNORECASE)
_SECONDS = {"us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "min": 60, "h": 3600}
_RATIOS = {"": 1, "x": 1, "%": 0.01}
_COUNTED = ("", "files", "samples", "images", "ops")


class Unit(NamedTuple):
    dimension: str
    """A figure can be compared with a bound of the same dimension."""
    factor: float

    @classmethod
    def parse(cls, text: str) -> Self:
        top, per, bottom = (part.strip() for part in text.lower().partition("/"))
        if re.match(r"[KMGT]b\b", text):
            raise ValueError(f"{text} may mean bits. Give it in bytes, such as MB/s.")
        if not per and top in _SECONDS:
            return cls("a time", _SECONDS[top])
        if not per and top in _RATIOS:
            return cls("a plain number", _RATIOS[top])
        if bottom in ("s", "sec") and top in _COUNTED:
            return cls("a count a second", 1)
        try:
            if not per or bottom in ("s", "sec"):
                return cls("a bandwidth" if per else "a size", parse_size(f"1{top}"))
        except StokerError:
            pass
        raise ValueError(f"{text} is no known unit. Use one such as MB/s, files/s, s, min or %.")


def amount(text: str) -> tuple[float, str]:
    """Split a bound such as `1.5 GB/s` into its number and its unit."""
    if not (match := _AMOUNT.fullmatch(text.strip())) or "," in text:
        raise ValueError(
            f"{text!r} is not a bound. Write it like 1500 MB/s, 2.5 min or 90%, with no comma."
        )
    Unit.parse(match[2])
    return float(match[1]), match[2]


def _bound(text: str) -> str:
    amount(text)
    return text.strip()


def _figure(text: str) -> str:
    table, _, column = text.replace(".csv", "").partition(".")
    if not (table and column):
        raise ValueError(f"{text!r} is not TABLE.COLUMN. Write it like baseline.rate.")
    return f"{table}.{column}"


Bound = Annotated[Line, AfterValidator(_bound), WithJsonSchema({"type": ["string", "number"]})]
# A table has 0 and 1 for a flag.
Cell = Annotated[Line, BeforeValidator(lambda cell: int(cell) if isinstance(cell, bool) else cell)]


class Expectation(Record):
    figure: Annotated[Line, AfterValidator(_figure), AnyCase]
    """A table and its column, such as `baseline.rate`. Predictions are never judged."""
    where: dict[Annotated[Line, AnyCase], NonEmptyList[Cell]] = {}
    """The values that other columns must have. A list allows several. Each row is judged on its
    own, and the more rows match, the wider their intervals are.
    """
    min: Bound | None = None
    """The least that is acceptable. A bound may have a unit, such as `1.5 GB/s`, `2000 files/s`,
    `90s` or `90%`. Without one it is in the column's own unit, and a share is a part of 1. A bound
    on `rate` needs a unit, and applies only to the rows in that kind of unit.
    """
    max: Bound | None = None
    """The most that is acceptable."""

    @property
    def table(self) -> str:
        return self.figure.partition(".")[0]

    @property
    def column(self) -> str:
        return self.figure.partition(".")[2]

    @property
    def unit(self) -> str:
        """That of the first bound. Without one, the bounds are in the column's own unit."""
        return amount(self.min or self.max or "0")[1]

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the most, both in `unit`."""

        def converted(bound: str) -> float:
            number, unit = amount(bound)
            return number * (Unit.parse(unit).factor / Unit.parse(self.unit).factor)

        return (
            converted(self.min) if self.min else float("-inf"),
            converted(self.max) if self.max else float("inf"),
        )

    @property
    def wanted(self) -> str:
        if self.min and self.max:
            return f"{self.min} to {self.max}"
        return f"at least {self.min}" if self.min else f"at most {self.max}"

    @model_validator(mode="after")
    def _has_bounds(self) -> Self:
        units = [amount(bound)[1] for bound in (self.min, self.max) if bound]
        if not units:
            raise ValueError("it has no bound. Give min, max or both.")
        if len({(Unit.parse(unit).dimension, bool(unit)) for unit in units}) > 1:
            raise ValueError("min and max have different kinds of unit. Give both the same.")
        if self.limits[0] > self.limits[1]:
            raise ValueError("min is above max. Correct one of them.")
        return self
