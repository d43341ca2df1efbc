"""Format 2: the records of many trials in one write-once file. See docs/internals.md."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import Field, NonNegativeInt

from ci_evals.model.listing import blob_id
from ci_evals.model.trial import Attempt, Fingerprint, Grade, Record, RecordId, Versioned, new_id
from ci_evals.store.compression import compress, decompress, first_member
from ci_evals.store.layout import (
    ATTEMPT_FILE,
    MARKERS_FOLDER,
    PACKS_FOLDER,
    cell_folder_of,
    is_record,
)

PACK_FORMAT = 2
PACK_SUFFIX, INDEX_SUFFIX = ".jsonl.gz", ".index.json"
# Every clone gets the packs, so a record with a very long answer is kept with the attachments.
LARGEST_PACKED_RECORD = 16 << 10
_MAX_TRIALS, _MAX_BYTES = 2000, 128 << 20
_MARKER = b'{"format": 2, "note": "These trials are in .packs/. Upgrade ci-evals to read them."}\n'

BlobId = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]


class TrialFiles(NamedTuple):
    """An attempt with the contents of its files, by name."""

    attempt: Attempt
    files: dict[str, bytes]


class PackedTrial(Record):
    id: RecordId
    attempt: Attempt | None = None
    grades: tuple[Grade, ...] = ()
    files: dict[str, BlobId] = {}
    """Its attachments, and the records that were too large for the pack, by name."""


class PackLine(Record):
    """One line of a pack: the trials of one cell under one fingerprint."""

    cell: str
    fingerprint: Fingerprint
    trials: tuple[PackedTrial, ...]


class IndexEntry(NamedTuple):
    """An index's entry for one line of a pack, with the line's byte range."""

    fingerprint: Fingerprint
    cell: str
    latest: str
    start: NonNegativeInt
    end: NonNegativeInt
    large_records: tuple[BlobId, ...]


class Index(Versioned):
    """The index of one pack, which can be rebuilt from the pack."""

    format: int = PACK_FORMAT
    entries: tuple[IndexEntry, ...]


@dataclass(frozen=True)
class Pack:
    """What publishing some trials adds: small files to the branch, and blobs to a ref."""

    name: str
    files: dict[str, bytes]
    """By their paths in results/."""
    blobs: dict[str, bytes]


def make_packs(trials: Iterable[TrialFiles]) -> Iterator[Pack]:
    """Packs trials, with few enough in each pack to hold in memory and to push at once."""
    batch, size = [], 0
    for trial in trials:
        batch.append(trial)
        size += sum(map(len, trial.files.values()))
        if len(batch) >= _MAX_TRIALS or size >= _MAX_BYTES:
            yield _pack(batch)
            batch, size = [], 0
    if batch:
        yield _pack(batch)


def index_of(pack: bytes) -> Index:
    """The index of a pack. Raises ValueError if the pack is damaged."""
    entries, start = [], 0
    while start < len(pack):
        text, size = first_member(memoryview(pack)[start:])
        line, end = PackLine.model_validate_json(text), start + size
        large = (blob for e in line.trials for name, blob in e.files.items() if is_record(name))
        latest = max(each.id for each in line.trials)
        entries.append(IndexEntry(line.fingerprint, line.cell, latest, start, end, tuple(large)))
        start = end
    if not entries:
        raise ValueError("it is empty")
    return Index(entries=tuple(entries))


def index_path(pack_path: str) -> str:
    return pack_path.removesuffix(PACK_SUFFIX) + INDEX_SUFFIX


def encode_index(index: Index) -> bytes:
    return index.model_dump_json().encode() + b"\n"


def read_line(member: bytes) -> PackLine:
    """One line of a pack, from its bytes there. Raises ValueError if it is damaged."""
    return PackLine.model_validate_json(decompress(member))


def records_in(member: bytes) -> dict[str, dict[str, bytes]]:
    """The records in a pack's line as files, by trial id. Unknown keys are kept."""
    found: dict[str, dict[str, bytes]] = defaultdict(dict)
    for trial in json.loads(decompress(member))["trials"]:
        records = {f"grade-{each['id']}.json": each for each in trial.get("grades", ())}
        records |= {ATTEMPT_FILE: trial["attempt"]} if trial.get("attempt") else {}
        for name, record in records.items():
            found[trial["id"]][name] = json.dumps(record, indent=1).encode() + b"\n"
    return found


def _pack(trials: list[TrialFiles]) -> Pack:
    lines: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    blobs: dict[str, bytes] = {}
    for attempt, files in trials:
        packed: dict[str, Any] = {"id": attempt.id, "grades": [], "files": {}}
        for name, content in sorted(files.items()):
            if not is_record(name) or len(content) > LARGEST_PACKED_RECORD:
                packed["files"][name] = blob = blob_id(content)
                blobs[blob] = content
            elif name == ATTEMPT_FILE:
                packed["attempt"] = json.loads(content)
            else:
                packed["grades"].append(json.loads(content))
        lines[cell_folder_of(attempt), attempt.fingerprint].append(packed)
    # Each line is compressed by itself, so that a reader unpacks only those that it needs.
    texts = (
        json.dumps({"cell": cell, "fingerprint": name, "trials": own}, separators=(",", ":"))
        for (cell, name), own in lines.items()
    )
    content, name = b"".join(compress(f"{text}\n".encode()) for text in texts), new_id()
    files = {
        f"{PACKS_FOLDER}/{name}{PACK_SUFFIX}": content,
        f"{PACKS_FOLDER}/{name}{INDEX_SUFFIX}": encode_index(index_of(content)),
    }
    # A reader of format 1 finds these where it looks for trials, and stops instead of paying again.
    markers = (f"{MARKERS_FOLDER}/{each[:2]}/{each}/packed/{ATTEMPT_FILE}" for _, each in lines)
    return Pack(name, files | dict.fromkeys(markers, _MARKER), blobs)
