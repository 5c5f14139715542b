"""The model file: safetensors, with a JSON header stored as one of its arrays."""

import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from crossface.errors import InputError
from crossface.learners.projection import Projection
from crossface.matcher.account import Account
from crossface.matcher.calibration import Calibration
from crossface.matcher.crowding import Crowding
from crossface.matcher.model import Channel, Model
from crossface.vision.faces import Locator
from crossface.vision.restoration import Restorer

FORMAT_VERSION = 1
MAX_HEADER_BYTES = 1 << 20

_MAX_WIDTH = 1 << 24


@dataclass(frozen=True, eq=False)
class Contents:
    """All that a matcher is.

    Attributes:
        locator: None for a model of vectors that crossface didn't extract.
        calibrations: For probe with probe, probe with gallery, and gallery with gallery.
        account: None for the untrained matcher.
    """

    locator: Locator | None
    model: Model
    calibrations: tuple[Calibration, ...]
    account: Account | None


def describe_model(contents: Contents) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and arrays that decide what the templates are."""
    channels = []
    arrays: dict[str, Any] = {}
    for i, channel in enumerate(contents.model.channels):
        projection, own = channel.projection.to_arrays()
        arrays |= {f"{i}/{name}": array for name, array in own.items()}
        channels.append({**vars(channel), "projection": projection})
    for side, crowding in enumerate(contents.model.crowding):
        arrays[f"crowding/{side}"] = np.ascontiguousarray(crowding.axes)
    if restorer := contents.model.restorer:
        arrays |= {
            "restorer/aligning": restorer.aligning,
            "restorer/sharpening": restorer.sharpening,
        }
    header = {
        "crowding": [crowding.floor for crowding in contents.model.crowding],
        "restorer": restorer and restorer.eyes,
        "locator": contents.locator and contents.locator.to_header(),
        "views": contents.model.views,
        "networks": dict(contents.model.networks),
        "channels": channels,
    }
    return header, arrays


def encode(contents: Contents) -> bytes:
    """The file's bytes."""
    header, arrays = describe_model(contents)
    header["calibrations"] = [asdict(calibration) for calibration in contents.calibrations]
    # Failures name files, and files are often named for their subjects.
    header["account"] = contents.account and asdict(replace(contents.account, failures=()))
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    arrays["crossface"] = np.array([FORMAT_VERSION, _checksum(arrays)], np.uint32)
    return safetensors.numpy.save(arrays)


def check_start(start: bytes, name: str) -> None:
    """Refuse, from its first nine bytes, a file that can't be a model."""
    if not _starts_a_model(start):
        raise InputError(f"{name} isn't a crossface model; make one with 'crossface train'")


def check_replaceable(path: Path) -> None:
    """Refuse to write a model over a file of another kind, such as a gallery."""
    if path.is_file():
        with path.open("rb") as stream:
            start = stream.read(9)
        if start and not _starts_a_model(start):
            raise InputError(
                f"{path} exists and isn't a model; write to another file, or delete it"
            )


def _starts_a_model(start: bytes) -> bool:
    return start[8:9] == b"{" and int.from_bytes(start[:8], "little") <= MAX_HEADER_BYTES


def decode(data: bytes, name: str) -> Contents:
    """The contents of a file's bytes. Messages call the file `name`."""
    check_start(data[:9], name)
    try:
        arrays = safetensors.numpy.load(data)
        version, checksum = arrays.pop("crossface")
        if version <= FORMAT_VERSION:
            if checksum != _checksum(arrays) or arrays["header"].nbytes > MAX_HEADER_BYTES:
                raise ValueError("wrong checksum")
            return _read(json.loads(arrays["header"].tobytes()), arrays)
    except (
        SafetensorError,
        LookupError,
        TypeError,
        ValueError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise InputError(
            f"{name} is damaged, or isn't a crossface model; copy it again or train a new one"
        ) from error
    raise InputError(f"{name} has format {version}, from a newer crossface; upgrade to open it")


def _checksum(arrays: Mapping[str, Any]) -> int:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array, checksum)
    return checksum


def _read(header: dict[str, Any], arrays: Mapping[str, Any]) -> Contents:
    probe_view, gallery_view = map(str, header["views"])
    channels = tuple(_read_channel(i, entry, arrays) for i, entry in enumerate(header["channels"]))
    networks = {str(feature): str(digest) for feature, digest in dict(header["networks"]).items()}
    restorer = None
    if header["restorer"] is not None:
        weights = arrays["restorer/aligning"], arrays["restorer/sharpening"]
        restorer = Restorer(float(header["restorer"]), *weights)
    floors = enumerate(header["crowding"])
    crowding = tuple(Crowding(arrays[f"crowding/{side}"], float(floor)) for side, floor in floors)
    model = Model((probe_view, gallery_view), channels, networks, restorer, crowding)
    calibrations = tuple(map(Calibration.from_json, header["calibrations"]))
    account = None if header["account"] is None else Account.from_json(header["account"])
    sound = (
        channels
        and len(calibrations) in ((3,) if account else (0, 3))
        and [each.axes.shape[:-1] for each in crowding] in ([], [(model.size,)] * 2)
        and all(0 < each.floor <= 1 and np.isfinite(each.axes).all() for each in crowding)
    )
    if not sound:
        raise ValueError("the parts don't fit together")
    locator = None if header["locator"] is None else Locator(**header["locator"], exact=True)
    return Contents(locator, model, calibrations, account)


def _read_channel(number: int, entry: dict[str, Any], arrays: Mapping[str, Any]) -> Channel:
    prefix = f"{number}/"
    own = {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
    probe_feature, gallery_feature = map(str, entry["features"])
    weight, width = float(entry["weight"]), int(entry["width"])
    if not (0 < weight < math.inf and 0 <= width <= _MAX_WIDTH):
        raise ValueError("a channel's weight or width is out of range")
    projection = Projection.from_arrays(entry["projection"], own)
    return Channel((probe_feature, gallery_feature), projection, weight, width)
