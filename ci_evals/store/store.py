"""The store: trials found by fingerprint, whatever their eval or experiment is called now."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from ci_evals.errors import UnreadableRecord
from ci_evals.model.cell import Cell
from ci_evals.model.digest import digest
from ci_evals.model.trial import Attempt, Grade, History
from ci_evals.store.folder import Folder
from ci_evals.store.layout import ATTACHMENTS, ATTEMPT_FILE, folder_of, grade_file, imports_folder
from ci_evals.store.published import Published
from ci_evals.store.records import Imported, ImportedRow, encode, merge_histories
from ci_evals.store.writing import replace_file

Source = Folder | Published


class Store:
    """Stored trials. It writes to the folder `root`, and reads the union of that and `also`.

    Callers get records and bytes, and never a path, so only this package knows the layout. `note`
    is told of each unreadable record that `forgiving` passes over.
    """

    def __init__(
        self,
        root: Path | Folder,
        also: Sequence[Source] = (),
        note: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.own = root if isinstance(root, Folder) else Folder(root)
        others = (e for e in also if not (isinstance(e, Folder) and e.root == self.own.root))
        self._sources: list[Source] = [self.own, *others]
        self._note = note

    @property
    def identity(self) -> str:
        """An id that is the same in every process that writes to the same folder."""
        return digest(str(self.own.root.resolve()))

    @property
    def trees(self) -> tuple[str, ...]:
        """Git's ids of the published stores that it reads."""
        return tuple(each.tree for each in self._sources if isinstance(each, Published))

    def writing_to(self, root: Path) -> "Store":
        """A store that reads all that this one does, and writes to `root`."""
        return Store(root, self._sources, self._note)

    def reading_also(self, root: Path) -> "Store":
        return Store(self.own, [*self._sources, Folder(root)], self._note)

    def forgiving(self) -> "Store":
        """A view that skips unreadable records, for work that can do without, such as estimates."""
        return _SkippingUnreadable(self.own, self._sources, self._note)

    def histories(self, fingerprint: str) -> list[History]:
        """Every attempt with this fingerprint, earliest first.

        It raises `UnreadableRecord`, since skipping a record would mean paying for it again.
        """
        return merge_histories(
            each for source in self._sources for each in source.histories(fingerprint)
        )

    def versions(self, cell: Cell) -> list[str]:
        """The fingerprints that a cell of this name has had trials under, the newest first."""
        found = (each for source in self._sources for each in source.versions(folder_of(cell)))
        # An attempt's id starts with its time.
        newest_first = sorted(found, key=lambda each: each[::-1], reverse=True)
        return list(dict.fromkeys(name for name, _ in newest_first))

    def read(self, attempt: Attempt, name: str) -> bytes | None:
        """The content of one of an attempt's files, or None if it has no such file."""
        found = (source.read(attempt, name) for source in self._sources)
        return next((each for each in found if each is not None), None)

    def fetch(self, attempts: Iterable[Attempt], names: Collection[str] = ATTACHMENTS) -> None:
        """Prefetches published files in one request, where `read` would make one for each."""
        folders = [each for each in self._sources if isinstance(each, Folder)]
        elsewhere = [each for each in attempts if not any(one.holds(each) for one in folders)]
        for source in (each for each in self._sources if isinstance(each, Published)):
            source.fetch(elsewhere, names)

    def add(self, attempt: Attempt, files: Mapping[str, bytes]) -> list[str]:
        """Writes an attempt with its files, and returns the names of those that were new."""
        return self.own.add(attempt, {ATTEMPT_FILE: encode(attempt), **files})

    def add_grade(self, attempt: Attempt, grade: Grade) -> None:
        files = {grade_file(grade): encode(grade)}
        if not self.own.holds(attempt):
            # A bundle must be self-contained, so a regraded attempt goes into it too.
            found = {name: self.read(attempt, name) for name in (ATTEMPT_FILE, *ATTACHMENTS)}
            files |= {name: content for name, content in found.items() if content is not None}
        self.add(attempt, files)

    def watch(self, cell: Cell, fingerprint: str) -> None:
        """Finds the cell's trials from now on even if another process writes them."""
        self.own.watch(folder_of(cell), fingerprint)

    def imported(self, variant: str) -> dict[str, ImportedRow]:
        """Another tool's newest results for a variant, by eval."""
        records = (each for source in self._sources for each in source.imported(variant))
        rows = (row for record in records for row in record.rows.items())
        return dict(sorted(rows, key=lambda each: each[1].time))

    def add_imported(self, record: Imported) -> None:
        """Stores results under their content's hash, so a second import changes nothing."""
        text = record.model_dump_json(indent=1) + "\n"
        folder = self.own.root / imports_folder(record.variant)
        replace_file(folder / f"imported-{digest(text)[:16]}.json", text)


class _SkippingUnreadable(Store):
    """A store in which a fingerprint with an unreadable record has no trials."""

    def histories(self, fingerprint: str) -> list[History]:
        try:
            return super().histories(fingerprint)
        except UnreadableRecord as problem:
            folder, _, name = problem.path.rpartition("/")
            message = str(problem).replace(problem.path, name)
            self._note(f"Some trials in {folder} are left out: {message}")
            return []
