"""ONNX Runtime sessions, with telemetry off and each graph optimised only once."""

import hashlib
import io
import os
import threading
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2

from crossface import __version__
from crossface.errors import CrossfaceWarning, InputError
from crossface.files import cache_folder, work_folder, write_bytes

# Official builds send telemetry unless this is set before the first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

onnxruntime.disable_telemetry_events()

# Named one by one, because some providers that a build offers are remote services.
_GPU_PROVIDERS = ("CUDAExecutionProvider", "MIGraphXExecutionProvider", "ROCMExecutionProvider")
_GPU_BUILDS = ("onnxruntime-gpu", "onnxruntime-migraphx", "onnxruntime-rocm")
_TRIAL_GRAPH = '<ir_version: 8, opset_import: ["" : 13]> g (float x) => (float y) {y = Relu(x)}'
_CPU = ["CPUExecutionProvider"]
# Raise this when `graphs.rewrite` changes, so that graphs in the cache are made again.
_REWRITE = 7
# OpenCV's number for this feature. Its Python module doesn't name it.
_AVX2 = 11

_sessions: dict[str, Any] = {}
_opening, _probing = threading.Lock(), threading.Lock()


def open_session(path: Path, digest: str, **changes: Any) -> Any:
    """The session for the network at `path`, whose SHA-256 is `digest`.

    A session runs on one core, and any number of threads may share it: images in parallel scale
    better than layers in parallel. `changes` are the keyword arguments of `graphs.rewrite`.
    """
    gpus = _gpus()
    # An optimised graph is specific to the runtime and to the processor's instructions.
    versions = __version__, _REWRITE, onnxruntime.__version__, cv2.getCPUFeaturesLine(), gpus
    key = hashlib.sha256(repr((digest, changes, versions)).encode()).hexdigest()
    change = changes.get("change")
    with _opening:
        if key in _sessions:
            return _sessions[key]
        # A provider that compiles its part of a graph can't save the result.
        is_kept = not (gpus or (change and not change.is_saved))
        kept = (work_folder() if change else cache_folder() / "networks") / f"{key[:32]}.onnx"
        _warn_of_hidden_gpu()
        if not (session := _reopen(kept) if is_kept else None):
            from crossface.runtime.graphs import rewrite

            graph = rewrite(path, starter(path), **changes)
            if is_kept:
                session = _optimise(path, graph, kept, private=bool(change))
            else:
                session = _start(path, graph, _options(), gpus + _CPU)
        # Training makes many adapted networks, so those are left to their callers to keep.
        if not change:
            _sessions[key] = session
        return session


def starter(path: Path) -> Callable[[bytes], Any]:
    """Opens plain sessions for graphs that are made from the network at `path`."""
    return partial(_start, path, options=_options(), providers=_CPU)


def is_quicker_in_eight_bits() -> bool:
    """Whether this processor multiplies bytes faster than floats, and the user allows it."""
    is_allowed = not (_gpus() or os.environ.get("CROSSFACE_FLOAT32"))
    return is_allowed and cv2.checkHardwareSupport(_AVX2)


def _gpus() -> list[str]:
    with _probing:
        return _working_gpus()


@cache
def _working_gpus() -> list[str]:
    """The GPU providers that work here. A build lists its own even where they can't load."""
    listed = [name for name in _GPU_PROVIDERS if name in onnxruntime.get_available_providers()]
    if not listed or chosen_device() == "cpu":
        return []
    onnxruntime.set_default_logger_severity(4)
    with redirect_stdout(io.StringIO()):
        onnxruntime.preload_dlls()  # Finds the CUDA libraries that pip installs.
    if not (working := list(filter(_loads, listed))):
        warnings.warn(
            f"{listed[0]} can't load, so networks run on the CPU; install its libraries, or set "
            "CROSSFACE_DEVICE=cpu",
            CrossfaceWarning,
            stacklevel=2,
        )
    return working


def _loads(provider: str) -> bool:
    from onnx.parser import parse_model

    graph = parse_model(_TRIAL_GRAPH).SerializeToString()
    with suppress(Exception):  # The runtime's errors share no base class.
        session = onnxruntime.InferenceSession(graph, _options(), [provider], enable_fallback=False)
        return provider in session.get_providers()
    return False


def chosen_device() -> str:
    """The device that the user asks for, as PyTorch names it, or "" for the best there is."""
    return os.environ.get("CROSSFACE_DEVICE", "").strip().lower()


def _warn_of_hidden_gpu() -> None:
    """Warn if the CPU build has overwritten a GPU build, as all install into one folder."""
    packages = Path(onnxruntime.__file__).parent.parent
    is_listed = set(_GPU_PROVIDERS) & set(onnxruntime.get_available_providers())
    for build in () if _sessions or is_listed else packages.glob("onnxruntime_*.dist-info"):
        name = build.name.partition("-")[0].replace("_", "-")
        if name in _GPU_BUILDS:
            warnings.warn(
                f"onnxruntime has replaced {name}, so networks run on the CPU; run: "
                f"pip uninstall -y onnxruntime {name} && pip install {name}",
                CrossfaceWarning,
                stacklevel=2,
            )


def _options() -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # Planning the memory doubles the time of an early run, and speeds up no later one.
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return options


def _start(path: Path, graph: bytes, options: Any, providers: list[str]) -> Any:
    try:
        return onnxruntime.InferenceSession(graph, options, providers)
    except Exception as error:  # The runtime's errors share no base class.
        raise InputError(f"ONNX Runtime can't load {path}: {error}") from error


def _reopen(kept: Path) -> Any:
    options = _options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    # A missing or damaged copy is simply made again.
    with suppress(Exception):
        return onnxruntime.InferenceSession(kept, options, _CPU, enable_fallback=False)
    return None


def _optimise(path: Path, graph: bytes, kept: Path, private: bool) -> Any:
    options = _options()
    # Weights in a file of their own are mapped into memory on opening, instead of being parsed.
    weights = kept.with_suffix(".weights")
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", weights.name
    )
    with TemporaryDirectory() as scratch:
        options.optimized_model_filepath = str(Path(scratch, kept.name))
        session = _start(path, graph, options, _CPU)
        for target in (weights, kept):
            # A read-only cache costs only time.
            with suppress(OSError):
                write_bytes(target, Path(scratch, target.name).read_bytes(), private=private)
    return _reopen(kept) or session
