"""The model file: safetensors, with a JSON header stored as one of its arrays."""

import json
import mmap
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from crossface.errors import InputError
from crossface.memory import require_memory
from crossface.model.header import read_model, write_model
from crossface.model.migration import add_checks, from_version_1, from_version_2
from crossface.model.model import Model

FORMAT_VERSION = 3
MAX_HEADER_BYTES = 1 << 20

_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "U32": "<u4", "U8": "u1", "I8": "i1"}
_DAMAGE = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


def encode(model: Model) -> bytes:
    """The file's bytes."""
    import safetensors.numpy

    header, arrays = write_model(model)
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    arrays["crossface"] = np.array([FORMAT_VERSION, _checksum(arrays)], np.uint32)
    return safetensors.numpy.save(arrays)


def decode(data: bytes | memoryview, name: str, folder: Path) -> Model:
    """The model in a file's bytes. Messages call the file `name`, and it lies in `folder`."""
    if not _starts_a_model(data):
        raise _not_a_model(name)
    try:
        arrays = _arrays_in(data)
        version, checksum = arrays.pop("crossface")
        if version <= FORMAT_VERSION:
            if checksum != _checksum(arrays) or arrays["header"].nbytes > MAX_HEADER_BYTES:
                raise ValueError("wrong checksum")
            header = json.loads(arrays["header"].tobytes())
            for upgrade in (from_version_1, from_version_2)[version - 1 :]:
                header = upgrade(header)
            model = read_model(header, arrays, folder)
            return add_checks(model) if version == 1 else model
    except _DAMAGE as error:
        raise InputError(
            f"{name} is damaged, or isn't a crossface model; copy it again or train a new one"
        ) from error
    raise InputError(f"{name} has format {version}, from a newer crossface; upgrade to open it")


def load(path: Path) -> Model:
    """The model in a file. One of another kind is refused before it is read whole."""
    if not is_model_file(path):
        raise _not_a_model(str(path))
    require_memory(path.stat().st_size, f"loading {path}", "free some memory")
    return decode(np.fromfile(path, np.uint8).data, str(path), path.absolute().parent)


def mapped(path: Path) -> memoryview:
    """A model file's bytes, with no copy. They follow the file, so they suit only a short run."""
    if not is_model_file(path):
        raise _not_a_model(str(path))
    with path.open("rb") as stream:
        return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))


def is_model_file(path: Path) -> bool:
    """Whether a file begins as a model does."""
    with path.open("rb") as stream:
        return _starts_a_model(stream.read(8 + MAX_HEADER_BYTES))


def check_replaceable(path: Path) -> None:
    """Refuse to write a model over a file of another kind, such as a gallery."""
    if path.is_file() and path.stat().st_size and not is_model_file(path):
        raise InputError(f"{path} exists and isn't a model; write to another file, or delete it")


def _starts_a_model(data: bytes | memoryview) -> bool:
    """Other programs write safetensors too, but only ours lists an array called crossface."""
    listing = _listing(data)
    return listing.startswith(b"{") and b'"crossface":' in listing


def _listing(data: bytes | memoryview) -> bytes:
    """The JSON that says where each array lies, or nothing if it is too long to be ours."""
    size = int.from_bytes(data[:8], "little")
    return bytes(data[8 : 8 + size]) if size <= MAX_HEADER_BYTES else b""


def _arrays_in(data: bytes | memoryview) -> dict[str, Any]:
    """Views of the arrays. The library copies each one twice, which takes a tenth of a `verify`."""
    listing = _listing(data)
    body, arrays = np.frombuffer(data, np.uint8, offset=8 + len(listing)), {}
    for name, entry in json.loads(listing).items():
        start, end = entry["data_offsets"]
        arrays[name] = body[start:end].view(_TYPES[entry["dtype"]]).reshape(entry["shape"])
    if sum(array.nbytes for array in arrays.values()) != len(body):
        raise ValueError("the file has the wrong length")
    return arrays


def _not_a_model(name: str) -> InputError:
    return InputError(f"{name} isn't a crossface model; make one with 'crossface train'")


def _checksum(arrays: Mapping[str, Any]) -> int:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array, checksum)
    return checksum
