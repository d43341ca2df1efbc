"""Results that another tool made. They are only ever exported, and never count as trials."""

from pydantic import AwareDatetime, NonNegativeFloat, NonNegativeInt, PositiveInt

from ci_evals.model.trial import Record, Versioned


class ImportedRow(Record):
    """Another tool's result for one eval."""

    passed: NonNegativeInt
    runs: PositiveInt
    first_passed: bool
    duration_s: NonNegativeFloat
    time: AwareDatetime


class Imported(Versioned):
    """Another tool's results for one variant, by eval."""

    variant: str
    rows: dict[str, ImportedRow]


IMPORTED_FILES = "*/imported-*.json"
"""Where in a store they are, as a glob."""
