"""Results that another tool made. They are only ever exported, and never count as trials."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import AwareDatetime, NonNegativeFloat, NonNegativeInt, PositiveInt

from ci_evals.model.digest import digest
from ci_evals.model.trial import Record, Versioned
from ci_evals.store.layout import imports_folder
from ci_evals.store.writing import replace_file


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


def write_imported(root: Path, record: Imported) -> None:
    """Stores results under a name made of their content, so a second import changes nothing."""
    text = record.model_dump_json(indent=1) + "\n"
    replace_file(root / imports_folder(record.variant) / f"imported-{digest(text)[:16]}.json", text)


def newest_rows(records: Iterable[Imported]) -> dict[str, ImportedRow]:
    """The newest imported result for each eval."""
    rows = (row for record in records for row in record.rows.items())
    return dict(sorted(rows, key=lambda each: each[1].time))
