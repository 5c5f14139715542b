"""ONNX Runtime sessions, with telemetry off and each graph optimised only once."""

import hashlib
import os
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2

from crossface import __version__
from crossface.errors import InputError
from crossface.files.atomic import atomic_write
from crossface.files.folders import cache_folder

# Official builds report home unless this is set before the first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

onnxruntime.disable_telemetry_events()

# Named one by one, because some providers that a build offers are remote services.
_GPU_PROVIDERS = ("CUDAExecutionProvider", "MIGraphXExecutionProvider", "ROCMExecutionProvider")

_sessions: dict[str, Any] = {}
_opening = threading.Lock()


def open_session(
    path: Path,
    digest: str,
    free_axes: tuple[int, ...] = (),
    depths: tuple[int, ...] = (),
    drifts: bool = False,
) -> Any:
    """The session for the network at `path`, whose SHA-256 is `digest`.

    A session runs on one core, and any number of threads may share it: images in parallel scale
    better than layers in parallel. See `graphs.rewrite` for the other arguments.
    """
    providers = [name for name in _GPU_PROVIDERS if name in onnxruntime.get_available_providers()]
    providers.append("CPUExecutionProvider")
    # An optimised graph is specific to the runtime and to the processor's instructions.
    versions = __version__, onnxruntime.__version__, cv2.getCPUFeaturesLine(), providers
    changes = free_axes, depths, drifts
    key = hashlib.sha256(repr((digest, changes, versions)).encode()).hexdigest()
    with _opening:
        if key not in _sessions:
            kept = cache_folder() / "networks" / f"{key[:32]}.onnx"
            _sessions[key] = _reopen(kept, providers) or _optimise(path, changes, kept, providers)
        return _sessions[key]


def _options() -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return options


def _reopen(kept: Path, providers: list[str]) -> Any:
    options = _options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    # A missing or damaged copy is simply made again. The runtime's errors share no base class.
    with suppress(Exception):
        return onnxruntime.InferenceSession(kept, options, providers, enable_fallback=False)
    return None


def _optimise(
    path: Path,
    changes: tuple[tuple[int, ...], tuple[int, ...], bool],
    kept: Path,
    providers: list[str],
) -> Any:
    from crossface.runtime.graphs import rewrite

    graph = rewrite(path, *changes)
    options = _options()
    # Weights in a file of their own are mapped into memory on opening, instead of being parsed.
    weights = kept.with_suffix(".weights")
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", weights.name
    )
    with TemporaryDirectory() as scratch:
        options.optimized_model_filepath = str(Path(scratch, kept.name))
        try:
            session = onnxruntime.InferenceSession(graph, options, providers)
        except Exception as error:
            raise InputError(f"ONNX Runtime can't load {path}: {error}") from error
        for target in (weights, kept):
            # A read-only cache costs only time.
            with suppress(OSError), atomic_write(target, private=False) as stream:
                stream.write(Path(scratch, target.name).read_bytes())
    return _reopen(kept, providers) or session
