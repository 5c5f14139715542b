"""Add, list, check and erase a gallery's subjects and images."""

import hashlib
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from crossface.arrays import Floats
from crossface.errors import InputError
from crossface.gallery.blocks import Blocks, Shelf, by_block
from crossface.gallery.database import expect, new_stamp, read_settings
from crossface.gallery.entries import (
    Entry,
    decode_members,
    decode_metadata,
    encode_metadata,
    plain_words,
)
from crossface.model.encoder import Encoder
from crossface.model.template import Kind, Template

_IMAGES = "images JOIN subjects ON subjects.id = subject"


class UnknownSubjectError(InputError):
    """A name that nobody in the gallery has."""

    code = "unknown-subject"


@dataclass(frozen=True)
class Subject:
    """An enrolled subject, with the number of templates in each view and all their metadata."""

    name: str
    templates: dict[str, int]
    metadata: dict[str, Any]


@dataclass(frozen=True)
class EnrolledImage:
    """One of a subject's images. Its `key` identifies it, and changes if its template does."""

    key: str
    view: str
    metadata: dict[str, Any]
    thumbnail: bytes | None = field(repr=False)


class Earlier(NamedTuple):
    """An enrolled image, as far as it tells whether a new one is the same."""

    digest: bytes | None
    view: str
    landmarks: str | None
    checksum: bytes


def checksum_of(stored: Floats) -> bytes:
    """The checksum of a template as it is stored."""
    return hashlib.sha256(stored.tobytes()).digest()[:8]


class Catalog:
    """The subjects and images of a gallery, within one transaction.

    Attributes:
        erased_digests: Of each image erased so far, with those of sets, for the feature cache.
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._settings = read_settings(db)
        self._blocks = Blocks(db, self._settings)
        self.erased_digests: list[bytes] = []

    def add(self, entries: Iterable[Entry]) -> int:
        """Store the entries that are new, and return their number.

        An image that the subject already has keeps its place and takes the new path and metadata.
        If it comes with another template, from corrected landmarks say, that replaces the old.
        """
        fresh: dict[Shelf, dict[tuple[int, bytes], Entry]] = defaultdict(dict)
        for entry in entries:
            if entry.template is None:
                self._refresh(entry, entry.earlier)
            elif not self._refresh(entry, checksum := checksum_of(self._as_stored(entry.template))):
                self._db.execute(
                    "INSERT OR IGNORE INTO subjects VALUES (NULL, ?)", (entry.subject,)
                )
                shelf = Shelf(Kind(entry.view, entry.familiar), entry.poor)
                fresh[shelf].setdefault((self._enrolled_id(entry.subject), checksum), entry)
        for shelf, same in fresh.items():
            self._insert(shelf, same)
        return sum(map(len, fresh.values()))

    def earlier(self, subject: str) -> list[Earlier]:
        """A subject's images. A plain vector has no digest."""
        rows = self._db.execute(
            f"SELECT digest, view, landmarks, checksum FROM {_IMAGES} WHERE name = ?", (subject,)
        )
        return list(map(Earlier._make, rows))

    def indexed(self, subject: str = "") -> dict[bytes | None, list[dict[str, Any]]]:
        """The metadata of the faces that were picked out of each file: all, or one subject's."""
        whose = "AND subject = (SELECT id FROM subjects WHERE name = ?)" * bool(subject)
        rows = self._db.execute(
            "SELECT digest, metadata FROM images WHERE digest IS NOT NULL "
            f"AND json_type(metadata, '$.n_faces') = 'integer' {whose}",
            [subject] * bool(subject),
        )
        found = defaultdict(list)
        for digest, metadata in rows:
            found[digest].append(decode_metadata(metadata))
        return dict(found)

    def highest_number(self, prefix: str) -> int:
        """The highest number that follows `prefix` in a subject's name, or 0."""
        names = self._db.execute(
            "SELECT name FROM subjects WHERE name GLOB ?", (f"{prefix}[0-9]*",)
        )
        numbers = (name.removeprefix(prefix) for (name,) in names)
        return max((int(each) for each in numbers if each.isdecimal()), default=0)

    def images(self, subject: str, limit: int | None = None) -> list[EnrolledImage]:
        """A subject's first images, in order of enrolment. Someone who isn't enrolled has none."""
        rows = self._db.execute(
            "SELECT checksum, view, metadata, (SELECT jpeg FROM thumbnails WHERE id = thumbnail) "
            f"FROM {_IMAGES} WHERE name = ? ORDER BY images.id LIMIT ?",
            (subject, -1 if limit is None else limit),
        )
        sound = (expect(row, bytes, str, str, bytes | None) for row in rows)
        return [
            EnrolledImage(checksum.hex(), view, decode_metadata(metadata), jpeg)
            for checksum, view, metadata, jpeg in sound
        ]

    def templates(self, encoder: Encoder, subject: str | None = None) -> list[Template]:
        """Everybody's templates, or one subject's, named for their subjects and checked."""
        whose = [] if subject is None else [subject]
        rows = self._db.execute(
            f"SELECT block << 32 | slot, name, checksum FROM {_IMAGES} "
            f"{'WHERE name = ?' * len(whose)} ORDER BY images.id",
            whose,
        )
        listed = {place: rest for place, *rest in (expect(row, int, str, bytes) for row in rows)}
        kinds, found = {block.id: block.shelf.kind for block in self._blocks} if listed else {}, {}
        for block, slots in by_block(np.sort(np.fromiter(listed, int))).items():
            stored = self._blocks.take(block, slots)
            for slot, row, vector, *parts in zip(
                slots.tolist(), stored, *encoder.split(stored), strict=True
            ):
                name, checksum = listed[block << 32 | slot]
                if block not in kinds or checksum_of(row) != checksum:
                    raise sqlite3.DatabaseError(
                        f"a template of {name!r} doesn't match its checksum"
                    )
                view, familiar = kinds[block]
                found[block << 32 | slot] = Template(
                    vector, view, parts[0], parts[1], familiar, name
                )
        return [found[place] for place in listed]

    def subjects(self, containing: str, limit: int | None, after: str = "") -> list[Subject]:
        """The first subjects past the name `after` whose names contain each of some words."""
        wanted = plain_words(containing)

        def is_wanted(name: str) -> bool:
            return all(map("".join(plain_words(name)).__contains__, wanted))

        self._db.create_function("is_wanted", 1, is_wanted)
        rows = self._db.execute(
            "SELECT name, view, metadata FROM subjects CROSS JOIN images ON subjects.id = subject "
            "WHERE name > ? AND (? OR is_wanted(name)) ORDER BY name, images.id",
            (after, not wanted),
        )
        found: list[Subject] = []
        for row in rows:
            name, view, metadata = expect(row, str, str, str)
            if not found or found[-1].name != name:
                if len(found) == limit:
                    break
                found.append(Subject(name, {}, {}))
            found[-1].templates[view] = found[-1].templates.get(view, 0) + 1
            found[-1].metadata.update(decode_metadata(metadata))
        return found

    def remove(self, names: Iterable[str]) -> int:
        """Erase subjects, and return the number of their templates."""
        images: list[tuple[int]] = []
        for name in names:
            subject = (self._enrolled_id(name),)
            self._db.execute("DELETE FROM subjects WHERE id = ?", subject)
            images += self._db.execute("SELECT id FROM images WHERE subject = ?", subject)
        self._erase_images([image for (image,) in images])
        self._rewrite_tables()
        return len(images)

    def rename(self, old: str, new: str) -> None:
        """Give a subject another name, and erase the old one."""
        subject = self._enrolled_id(old)
        if new != old and self.earlier(new):
            raise InputError(f"{new!r} is enrolled already; choose another name, or merge the two")
        self._db.execute("UPDATE subjects SET name = ? WHERE id = ?", (new, subject))
        blocks = self._db.execute("SELECT DISTINCT block FROM images WHERE subject = ?", (subject,))
        stamps = [(new_stamp(), block) for (block,) in blocks]
        self._db.executemany("UPDATE blocks SET stamp = ? WHERE id = ?", stamps)
        self._rewrite_tables()

    def merge(self, keep: str, others: Iterable[str]) -> int:
        """Give some subjects' images to another, erase their names, and return how many moved."""
        kept, n_moved = self._enrolled_id(keep), 0
        for other in (each for each in map(self._enrolled_id, others) if each != kept):
            moved = self._db.execute(
                "UPDATE OR IGNORE images SET subject = ? WHERE subject = ? RETURNING block, slot",
                (kept, other),
            ).fetchall()
            for block in {block for block, _ in moved}:
                self._blocks.give(block, np.array([s for b, s in moved if b == block]), kept)
            # What is left are images that the kept subject has too.
            copies = self._db.execute("SELECT id FROM images WHERE subject = ?", (other,))
            self._erase_images([image for (image,) in copies.fetchall()])
            self._db.execute("DELETE FROM subjects WHERE id = ?", (other,))
            n_moved += len(moved)
        self._rewrite_tables()
        return n_moved

    def remove_image(self, subject: str, key: str) -> None:
        """Erase one image, and its subject if it was their last."""
        found = self._db.execute(
            f"SELECT images.id, subject FROM {_IMAGES} WHERE name = ? AND lower(hex(checksum)) = ?",
            (subject, key),
        ).fetchone()
        if not found:
            raise UnknownSubjectError(
                f"{subject!r} has no such image, so nothing was removed; list their images again"
            )
        self._erase_images([found[0]])
        if not self.earlier(subject):
            self._db.execute("DELETE FROM subjects WHERE id = ?", found[1:])
        self._rewrite_tables()

    def clear(self) -> None:
        """Erase everyone."""
        self._blocks.clear()
        for table in ("subjects", "images", "thumbnails"):
            self._db.execute(f"DELETE FROM {table}")

    def check(self) -> None:
        """Read everything, and raise unless the tables are sound and each template is as stored."""
        (verdict,) = self._db.execute("PRAGMA integrity_check(1)").fetchone()
        if verdict != "ok":
            raise sqlite3.DatabaseError(verdict.splitlines()[-1])
        for block in self._blocks:
            owners = self._blocks.owners(block.id)
            (templates,) = self._blocks.read(block.id, len(owners), len(owners))
            held = [
                (slot, owners[slot], checksum_of(templates[slot]))
                for slot in np.flatnonzero(owners).tolist()
            ]
            listed = self._db.execute(
                "SELECT slot, subject, checksum FROM images WHERE block = ? ORDER BY slot",
                (block.id,),
            ).fetchall()
            if held != listed or len(held) != block.n_templates:
                raise sqlite3.DatabaseError(f"block {block.id} doesn't match its checksums")

    def _rewrite_tables(self) -> None:
        # Even with secure_delete, SQLite leaves old copies of the rows that it has moved between
        # pages. Emptying a table zeroes all its pages, so each is written afresh.
        for table in ("subjects", "images"):
            self._db.execute(f"CREATE TABLE kept AS SELECT * FROM {table}")
            self._db.execute(f"DELETE FROM {table}")
            self._db.execute(f"INSERT INTO {table} SELECT * FROM kept")
            self._db.execute("DROP TABLE kept")

    def _as_stored(self, template: Floats) -> Floats:
        return template[: self._settings.size].astype(self._settings.dtype, copy=False)

    def _enrolled_id(self, name: str) -> int:
        if found := self._db.execute("SELECT id FROM subjects WHERE name = ?", (name,)).fetchone():
            return int(found[0])
        alike = self.subjects(name, 3) if plain_words(name) else []
        spellings = " or ".join(repr(each.name) for each in alike)
        cure = f"did you mean {spellings}?" if alike else "check the spelling"
        raise UnknownSubjectError(
            f"no subject {name!r} is enrolled, so nothing was changed; {cure}"
        )

    def _refresh(self, entry: Entry, checksum: bytes | None) -> bool:
        """Update the subject's image with this checksum. Returns whether it is there."""
        found = self._db.execute(
            f"SELECT images.id, metadata, path, block FROM {_IMAGES} "
            "WHERE name = ? AND checksum = ? AND view = ?",
            (entry.subject, checksum, entry.view),
        ).fetchone()
        if not found:
            return False
        image, metadata, path, block = found
        merged = encode_metadata(decode_metadata(metadata) | dict(entry.metadata))
        if merged != metadata:
            self._db.execute("UPDATE images SET metadata = ? WHERE id = ?", (merged, image))
            self._db.execute("UPDATE blocks SET stamp = ? WHERE id = ?", (new_stamp(), block))
        if entry.has_files and entry.stored_path != path:
            self._db.execute(
                "UPDATE OR IGNORE images SET path = ?, digest = ?, landmarks = ? WHERE id = ?",
                (entry.stored_path, entry.digest, entry.landmarks, image),
            )
        return True

    def _insert(self, shelf: Shelf, entries: Mapping[tuple[int, bytes], Entry]) -> None:
        owners = np.array([subject for subject, _ in entries])
        templates = np.array([entry.template for entry in entries.values()])
        places = self._blocks.add(shelf, owners, templates[:, : self._settings.size])
        for ((subject, checksum), entry), place in zip(entries.items(), places, strict=True):
            # An earlier enrolment of the same image is erased, and leaves its path and metadata.
            earlier = self._db.execute(
                "SELECT id, path, metadata FROM images WHERE subject = ? AND checksum IN (?, ?)",
                (subject, checksum, entry.earlier),
            ).fetchall()
            self._erase_images([image for image, _, _ in earlier])
            _, path, metadata = earlier[-1] if earlier else (0, None, "{}")
            path, thumbnail = entry.stored_path if entry.has_files or not path else path, None
            if entry.thumbnail and self._settings.thumbnails:
                added = self._db.execute(
                    "INSERT INTO thumbnails VALUES (NULL, ?)", [entry.thumbnail]
                )
                thumbnail = added.lastrowid
            source = entry.digest, path, entry.landmarks
            described = encode_metadata(decode_metadata(metadata) | dict(entry.metadata)), thumbnail
            self._db.execute(
                "INSERT INTO images VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (subject, entry.view, *place, checksum, *source, *described),
            )

    def _erase_images(self, images: Sequence[int]) -> None:
        slots = defaultdict(list)
        for image in images:
            block, slot, thumbnail, digest, path = self._db.execute(
                "DELETE FROM images WHERE id = ? RETURNING block, slot, thumbnail, digest, path",
                (image,),
            ).fetchone()
            members = (bytes.fromhex(each.digest or "") for each in decode_members(path))
            self.erased_digests += filter(None, [digest, *members])
            slots[block].append(slot)
            # Zeroed and not deleted, since a delete can move rows and leave copies of them behind.
            if thumbnail is not None:
                with self._db.blobopen("thumbnails", "jpeg", thumbnail) as blob:
                    blob.write(bytes(len(blob)))
        for block, freed in slots.items():
            self._blocks.erase(block, np.array(freed))
