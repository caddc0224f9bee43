"""One bundle, loaded into ONNX Runtime."""

import ctypes
import io
import logging
import sys
from collections.abc import Callable
from contextlib import redirect_stdout

import cv2
import numpy as np
import onnxruntime
from numpy.typing import NDArray

from cxr_triage.errors import SetupError
from cxr_triage.imaging import Grey, square
from cxr_triage.inference.batching import Arrays, Batcher
from cxr_triage.inference.bundle import GRAPHS, Bundle
from cxr_triage.settings import Device

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

Outputs = dict[str, NDArray[np.float32]]
"""A graph's outputs for one film, by name. docs/bundles.md lists them."""

_Run = Callable[[Grey], Arrays]
_VNNI = 23, 28
"""OpenCV's numbers for AVX-512 VNNI and AVX-VNNI, which it does not name in Python."""

log = logging.getLogger(__name__)
onnxruntime.set_default_logger_severity(4)  # It writes straight to standard error, and raises its errors too.


class Session:
    """Safe to call from many threads. On a CPU each call keeps to the caller's thread; a GPU batches them."""

    def __init__(self, bundle: Bundle, *, device: Device = "auto") -> None:
        self.manifest = bundle.manifest
        session, self._run = _open(bundle, device)
        self._names = [output.name for output in session.get_outputs()]
        self.provider: str = session.get_providers()[0]
        self._try_out(bundle)

    def run(self, pixels: Grey) -> Outputs:
        return dict(zip(self._names, self._run(square(pixels, self.manifest.input_size)), strict=True))

    def _try_out(self, bundle: Bundle) -> None:
        """Warm up, and hold the graph against its manifest, which no checksum covers."""
        try:
            outputs = self.run(np.zeros((8, 8), np.uint8))
        except Exception as error:
            raise _unusable(bundle, _gist(error)) from error
        needed = {"logits", "heatmaps", *(("view", "lungs", "lesions") if self.manifest.thresholds else ())}
        if not needed <= outputs.keys() or len(outputs["logits"]) != len(self.manifest.labels):
            raise _unusable(bundle, "its graph's outputs do not fit its manifest")


def _open(bundle: Bundle, device: Device) -> tuple[onnxruntime.InferenceSession, _Run]:
    if device == "cuda" or (device == "auto" and _has_gpu()):
        try:
            return _open_on_gpu(bundle)
        except Exception as error:  # ONNX Runtime's exceptions have no base of their own.
            if device == "cuda":
                raise SetupError(
                    "no_gpu", f"The device is cuda, but no GPU works: {_gist(error)}."
                ) from error
            log.warning(
                "The GPU does not work, so %s runs on the CPU: %s.", bundle.manifest.name, _gist(error)
            )
    try:
        session = load_graph(bundle, "cpu")
    except Exception as error:
        raise _unusable(bundle, _gist(error)) from error
    return session, lambda film: [rows[0] for rows in session.run(None, {"films": film[None]})]


def _open_on_gpu(bundle: Bundle) -> tuple[onnxruntime.InferenceSession, _Run]:
    if not _has_gpu():
        raise OSError("no NVIDIA driver reports a device")
    if CUDA not in onnxruntime.get_available_providers():
        raise OSError("this build of ONNX Runtime has no CUDA provider")
    with redirect_stdout(io.StringIO()):  # It prints what it misses, into the command line's JSON or CSV.
        onnxruntime.preload_dlls()
    session = load_graph(bundle, "cuda")
    if session.get_providers()[0] != CUDA:
        raise OSError("the CUDA libraries did not load; install the cuda extra")
    batcher = Batcher(
        lambda films: session.run(None, {"films": films}), input_size=bundle.manifest.input_size
    )
    return session, batcher.run


def load_graph(bundle: Bundle, graph: str, *, threads: int = 1) -> onnxruntime.InferenceSession:
    """`graph` is a key of `GRAPHS`."""
    path, provider = bundle.folder / GRAPHS[graph], CUDA if graph == "cuda" else CPU
    return onnxruntime.InferenceSession(path, session_options(threads), [provider], enable_fallback=False)


def session_options(threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Without VNNI, the x86 kernel for int8 weights saturates its 16-bit sums. With it, the cure only
    # halves the speed.
    if not any(map(cv2.checkHardwareSupport, _VNNI)):
        options.add_session_config_entry("session.x64quantprecision", "1")
    return options


def _has_gpu() -> bool:
    """Asks the driver, which is far quicker than loading the CUDA libraries to find out."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def _gist(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".")


def _unusable(bundle: Bundle, cause: str) -> SetupError:
    return SetupError("damaged_bundle", f"The model bundle in {bundle.folder} cannot be run: {cause}.")
