"""Add, list, check and erase a gallery's subjects and images."""

import hashlib
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from crossface.arrays import Floats
from crossface.errors import InputError
from crossface.gallery.blocks import Blocks, Shelf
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


class UnknownSubjectError(InputError):
    """A name that nobody in the gallery has."""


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
        fresh: dict[tuple[int, bytes], Entry] = {}
        for entry in entries:
            if entry.template is None:
                self._refresh(entry, "digest", entry.digest)
                continue
            checksum = self._checksum(entry.template)
            if not self._refresh(entry, "checksum", checksum):
                fresh.setdefault((self._subject_id(entry.subject), checksum), entry)
        by_shelf: dict[Shelf, dict[tuple[int, bytes], Entry]] = defaultdict(dict)
        for key, entry in fresh.items():
            by_shelf[Shelf(Kind(entry.view, entry.familiar), entry.poor)][key] = entry
        for shelf, same in by_shelf.items():
            self._insert(shelf, same)
        return len(fresh)

    def enrolled_images(self, subject: str) -> dict[bytes | None, tuple[str, str | None]]:
        """The view and the given landmarks of each of a subject's images, by digest.

        A plain vector has no digest.
        """
        rows = self._db.execute(
            "SELECT digest, view, landmarks FROM images JOIN subjects ON subjects.id = subject "
            "WHERE name = ?",
            (subject,),
        )
        return {digest: (view, landmarks) for digest, view, landmarks in rows}

    def images(self, subject: str, limit: int | None = None) -> list[EnrolledImage]:
        """A subject's first images, in order of enrolment. Someone who isn't enrolled has none."""
        rows = self._db.execute(
            "SELECT checksum, view, metadata, (SELECT jpeg FROM thumbnails WHERE id = thumbnail) "
            "FROM images JOIN subjects ON subjects.id = subject WHERE name = ? "
            "ORDER BY images.id LIMIT ?",
            (subject, -1 if limit is None else limit),
        )
        sound = (expect(row, bytes, str, str, bytes | None) for row in rows)
        return [
            EnrolledImage(checksum.hex(), view, decode_metadata(metadata), jpeg)
            for checksum, view, metadata, jpeg in sound
        ]

    def templates(self, subject: str, encoder: Encoder) -> list[Template]:
        """A subject's templates, each checked against its checksum."""
        rows = self._db.execute(
            "SELECT block, slot, checksum FROM images JOIN subjects ON subjects.id = subject "
            "WHERE name = ? ORDER BY images.id",
            (subject,),
        ).fetchall()
        kinds = {block.id: block.shelf.kind for block in self._blocks} if rows else {}
        templates = []
        for block, slot, checksum in (expect(row, int, int, bytes) for row in rows):
            (row,) = self._blocks.take(block, np.array([slot]))
            if block not in kinds or checksum_of(row) != checksum:
                raise sqlite3.DatabaseError(f"a template of {subject!r} doesn't match its checksum")
            (vector, embedding, traits), (view, familiar) = encoder.split(row), kinds[block]
            templates.append(Template(vector, view, embedding, traits, familiar, subject))
        return templates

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
            found = self._db.execute("DELETE FROM subjects WHERE name = ? RETURNING id", (name,))
            if not (subject := found.fetchone()):
                alike = self.subjects(name, 3) if plain_words(name) else []
                spellings = " or ".join(repr(each.name) for each in alike)
                cure = f"did you mean {spellings}?" if alike else "check the spelling"
                raise UnknownSubjectError(
                    f"no subject {name!r} is enrolled, so nothing was removed; {cure}"
                )
            images += self._db.execute("SELECT id FROM images WHERE subject = ?", subject)
        self._erase_images([image for (image,) in images])
        self._rewrite_tables()
        return len(images)

    def remove_image(self, subject: str, key: str) -> None:
        """Erase one image, and its subject if it was their last."""
        found = self._db.execute(
            "SELECT images.id, subject FROM images JOIN subjects ON subjects.id = subject "
            "WHERE name = ? AND lower(hex(checksum)) = ?",
            (subject, key),
        ).fetchone()
        if not found:
            raise UnknownSubjectError(
                f"{subject!r} has no such image, so nothing was removed; list their images again"
            )
        self._erase_images([found[0]])
        self._db.execute(
            "DELETE FROM subjects WHERE id = ?1 AND NOT EXISTS "
            "(SELECT 1 FROM images WHERE subject = ?1)",
            (found[1],),
        )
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
                (slot, owners[slot], self._checksum(templates[slot]))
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

    def _checksum(self, template: Floats) -> bytes:
        return checksum_of(template.astype(self._settings.dtype, copy=False))

    def _subject_id(self, name: str) -> int:
        found = self._db.execute("SELECT id FROM subjects WHERE name = ?", (name,)).fetchone()
        if found:
            return int(found[0])
        return self._db.execute("INSERT INTO subjects VALUES (NULL, ?)", (name,)).lastrowid or 0

    def _refresh(self, entry: Entry, column: str, value: bytes | None) -> bool:
        """Update the subject's image whose `column` has this value. Returns whether it is there."""
        found = self._db.execute(
            "SELECT images.id, metadata, path FROM images JOIN subjects ON subjects.id = subject "
            f"WHERE name = ? AND {column} = ? AND view = ?",
            (entry.subject, value, entry.view),
        ).fetchone()
        if not found:
            return False
        image, metadata, path = found
        merged = encode_metadata(decode_metadata(metadata) | dict(entry.metadata))
        if merged != metadata:
            self._db.execute("UPDATE images SET metadata = ? WHERE id = ?", (merged, image))
            self._db.execute(
                "UPDATE blocks SET stamp = ? WHERE id = (SELECT block FROM images WHERE id = ?)",
                (new_stamp(), image),
            )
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
            path, metadata = self._erase_earlier(subject, checksum, entry.digest)
            thumbnail = None
            if entry.thumbnail and self._settings.thumbnails:
                added = self._db.execute(
                    "INSERT INTO thumbnails VALUES (NULL, ?)", (entry.thumbnail,)
                )
                thumbnail = added.lastrowid
            path = entry.stored_path if entry.has_files or not path else path
            source = entry.digest, path, entry.landmarks
            described = encode_metadata(metadata | dict(entry.metadata)), thumbnail
            self._db.execute(
                "INSERT INTO images VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (subject, entry.view, *place, checksum, *source, *described),
            )

    def _erase_earlier(
        self, subject: int, checksum: bytes, digest: bytes | None
    ) -> tuple[bytes | None, dict[str, Any]]:
        """Erase an earlier enrolment of the same image. Returns its path and metadata."""
        select = "SELECT id, path, metadata FROM images WHERE subject = ?1 AND"
        found = self._db.execute(
            f"{select} checksum = ?2 UNION ALL {select} digest = ?3 AND checksum != ?2",
            (subject, checksum, digest),
        ).fetchall()
        if not found:
            return None, {}
        self._erase_images([image for image, _, _ in found])
        _, path, metadata = found[-1]
        return path, decode_metadata(metadata)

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
