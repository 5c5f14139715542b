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
from crossface.gallery import entries
from crossface.gallery.blocks import Blocks, Shelf, by_block
from crossface.gallery.database import expect, new_stamp
from crossface.gallery.entries import Entry, decode_metadata, encode_metadata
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


class ImageRow(NamedTuple):
    """An enrolled image as it is stored. A plain vector has no path or digest."""

    subject: str
    view: str
    checksum: bytes
    path: bytes | None
    digest: bytes | None
    landmarks: str | None
    metadata: str
    has_thumbnail: bool


def checksum_of(stored: Floats) -> bytes:
    """The checksum of a template as it is stored."""
    return hashlib.sha256(stored.tobytes()).digest()[:8]


def damaged_template(subject: str) -> sqlite3.DatabaseError:
    """The error for a template that has changed since it was stored."""
    return sqlite3.DatabaseError(f"a template of {subject!r} doesn't match its checksum")


class Catalog:
    """The subjects and images of a gallery, within one transaction.

    Attributes:
        erased_digests: Those of the images and set members erased so far, for the feature cache.
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._blocks = Blocks(db)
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
                continue
            checksum = checksum_of(self._blocks.as_stored(entry.template))
            if not self._refresh(entry, checksum):
                self._db.execute("INSERT OR IGNORE INTO subjects VALUES (NULL, ?)", [entry.subject])
                shelf = Shelf(Kind(entry.view, entry.familiar), entry.poor)
                fresh[shelf].setdefault((self._enrolled_id(entry.subject), checksum), entry)
        for shelf, same in fresh.items():
            self._insert(shelf, same)
        return sum(map(len, fresh.values()))

    def rows(self, subject: str | None = None) -> list[ImageRow]:
        """Everybody's images, or one subject's, in order of enrolment."""
        columns = "name, view, checksum, path, digest, landmarks, metadata, thumbnail IS NOT NULL"
        return list(map(ImageRow._make, self._select(columns, subject)))

    def indexed(self, subject: str = "") -> dict[bytes | None, list[dict[str, Any]]]:
        """By file digest, the metadata of the faces that `all_faces` added, or one subject's."""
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
        jpeg = "(SELECT jpeg FROM thumbnails WHERE id = thumbnail)"
        rows = self._select(f"checksum, view, metadata, {jpeg}", subject, limit)
        sound = (expect(row, bytes, str, str, bytes | None) for row in rows)
        return [
            EnrolledImage(checksum.hex(), view, decode_metadata(metadata), jpeg)
            for checksum, view, metadata, jpeg in sound
        ]

    def templates(self, encoder: Encoder, subject: str | None = None) -> list[Template]:
        """Everybody's templates, or one subject's, named for their subjects and checked."""
        rows = self._select("block << 32 | slot, name, checksum", subject)
        listed = {place: rest for place, *rest in (expect(row, int, str, bytes) for row in rows)}
        kinds = {block.id: block.shelf.kind for block in self._blocks} if listed else {}
        found = {}
        for block, slots in by_block(np.sort(np.fromiter(listed, int))).items():
            stored, places = self._blocks.take(block, slots), (block << 32 | slots).tolist()
            for place, row, *parts in zip(places, stored, *encoder.split(stored), strict=True):
                name, checksum = listed[place]
                if block not in kinds or checksum_of(row) != checksum:
                    raise damaged_template(name)
                (vector, embedding, traits), (view, familiar) = parts, kinds[block]
                found[place] = Template(vector, view, embedding, traits, familiar, name)
        return [found[place] for place in listed]

    def subjects(self, containing: str, limit: int | None, after: str = "") -> list[Subject]:
        """The first subjects past the name `after` whose names contain each of some words."""
        wanted = entries.plain_words(containing)

        def is_wanted(name: str) -> bool:
            return all(map("".join(entries.plain_words(name)).__contains__, wanted))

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
        if new != old and self.rows(new):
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
            # The images that didn't move are copies of the kept subject's.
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
        if not self.rows(subject):
            self._db.execute("DELETE FROM subjects WHERE id = ?", found[1:])
        self._rewrite_tables()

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

    def _select(self, columns: str, name: str | None, limit: int | None = None) -> sqlite3.Cursor:
        """Some columns of everybody's images, or of one subject's, in order of enrolment."""
        whose = "" if name is None else "WHERE name = :name"
        query = f"SELECT {columns} FROM {_IMAGES} {whose} ORDER BY images.id LIMIT :limit"
        return self._db.execute(query, {"name": name, "limit": -1 if limit is None else limit})

    def _enrolled_id(self, name: str) -> int:
        if found := self._db.execute("SELECT id FROM subjects WHERE name = ?", (name,)).fetchone():
            return int(found[0])
        alike = self.subjects(name, 3) if entries.plain_words(name) else []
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
        places = self._blocks.add(shelf, owners, templates)
        for ((subject, checksum), entry), place in zip(entries.items(), places, strict=True):
            # An earlier enrolment of the same image is erased. Its path and metadata carry over.
            earlier = self._db.execute(
                "SELECT id, path, metadata FROM images WHERE subject = ? AND checksum IN (?, ?)",
                (subject, checksum, entry.earlier),
            ).fetchall()
            self._erase_images([image for image, _, _ in earlier])
            _, path, metadata = earlier[-1] if earlier else (0, None, "{}")
            path, thumbnail = entry.stored_path if entry.has_files or not path else path, None
            if entry.thumbnail and self._blocks.settings.thumbnails:
                insert = "INSERT INTO thumbnails VALUES (NULL, ?)"
                thumbnail = self._db.execute(insert, [entry.thumbnail]).lastrowid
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
            members = (bytes.fromhex(each.digest or "") for each in entries.decode_members(path))
            self.erased_digests += filter(None, [digest, *members])
            slots[block].append(slot)
            # Zeroed and not deleted, since a delete can move rows and leave copies of them behind.
            if thumbnail is not None:
                with self._db.blobopen("thumbnails", "jpeg", thumbnail) as blob:
                    blob.write(bytes(len(blob)))
        for block, freed in slots.items():
            self._blocks.erase(block, np.array(freed))
