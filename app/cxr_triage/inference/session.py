"""One bundle, loaded into ONNX Runtime."""

import ctypes
import io
import logging
import sys
from contextlib import redirect_stdout

import cv2
import numpy as np
import onnxruntime
from numpy.typing import NDArray

from cxr_triage.errors import SetupError
from cxr_triage.imaging import Grey, square
from cxr_triage.inference.batching import Batcher, Graph, summarise
from cxr_triage.inference.bundle import GRAPHS, Bundle
from cxr_triage.settings import Device

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

type Outputs = dict[str, NDArray[np.float32]]
"""A graph's outputs for one film, by name. docs/bundles.md lists them."""

VNNI_FEATURES = (23, 28)
"""OpenCV's numbers for AVX-512 VNNI and AVX-VNNI, which it does not name in Python."""

log = logging.getLogger(__name__)
onnxruntime.set_default_logger_severity(4)  # It writes straight to standard error, and raises its errors too.


class Session:
    """Runs a bundle's graph for any number of threads.

    On a CPU each call keeps to the caller's thread. On a GPU the calls are gathered into batches.
    """

    def __init__(self, bundle: Bundle, *, device: Device = "auto") -> None:
        self.manifest = bundle.manifest
        self._names: list[str] = []
        self._batcher = self._open_on_gpu(bundle, device)
        self.provider = CUDA if self._batcher else CPU
        try:
            if not self._batcher:
                self._cpu_graph = self._as_graph(load_graph(bundle, "cpu"))
            outputs = self.run(np.zeros((8, 8), np.uint8))  # This also warms it up.
        except Exception as error:  # ONNX Runtime's exceptions have no base of their own.
            raise _unusable(bundle, summarise(error)) from error
        # No checksum covers the manifest, so it is held against the graph.
        needed = {"logits", "heatmaps", *(("view", "lungs", "lesions") if self.manifest.thresholds else ())}
        if not needed <= outputs.keys() or len(outputs["logits"]) != len(self.manifest.labels):
            raise _unusable(bundle, "its graph's outputs do not fit its manifest")

    @property
    def is_working(self) -> bool:
        """Whether the device still answers. A CPU always does."""
        return self._batcher is None or self._batcher.is_working

    def run(self, pixels: Grey) -> Outputs:
        """Return the graph's outputs for one film. Raise `DeviceError` if the GPU fails.

        A preprocessed film reaches the graph unchanged. Any other is squashed to the graph's size.
        """
        film = square(pixels, self.manifest.input_size)
        rows = self._batcher.run(film) if self._batcher else [out[0] for out in self._cpu_graph(film[None])]
        return dict(zip(self._names, rows, strict=True))

    def _open_on_gpu(self, bundle: Bundle, device: Device) -> Batcher | None:
        if device == "cpu" or (device == "auto" and not _has_gpu()):
            return None
        try:
            return Batcher(lambda: self._as_graph(_load_on_gpu(bundle)), input_size=self.manifest.input_size)
        except Exception as error:
            cause = summarise(error)
            if device == "cuda":
                raise SetupError("no_gpu", f"The device is cuda, but no GPU works: {cause}.") from error
            log.warning("The GPU does not work, so %s runs on the CPU: %s.", self.manifest.name, cause)
        return None

    def _as_graph(self, session: onnxruntime.InferenceSession) -> Graph:
        self._names = [output.name for output in session.get_outputs()]
        return lambda films: session.run(self._names, {"films": films})


def load_graph(bundle: Bundle, graph: str, *, threads: int = 1) -> onnxruntime.InferenceSession:
    """Load one of the bundle's graphs. `graph` is a key of `GRAPHS`."""
    path = bundle.folder / GRAPHS[graph]
    provider = CUDA if graph == "cuda" else CPU
    options = session_options(threads, narrow_weights=bundle.manifest.narrow_weights)
    return onnxruntime.InferenceSession(path, options, [provider], enable_fallback=False)


def session_options(threads: int, *, narrow_weights: bool = False) -> onnxruntime.SessionOptions:
    """Return the options with which every graph is loaded."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Without VNNI, the x86 kernel saturates its 16-bit sums on weights of eight bits, and gives wrong
    # answers. The cure is slow, so it is used only there.
    if not narrow_weights and not any(map(cv2.checkHardwareSupport, VNNI_FEATURES)):
        options.add_session_config_entry("session.x64quantprecision", "1")
    return options


def _load_on_gpu(bundle: Bundle) -> onnxruntime.InferenceSession:
    if not _has_gpu():
        raise OSError("no NVIDIA driver reports a device")
    if CUDA not in onnxruntime.get_available_providers():
        raise OSError("this build of ONNX Runtime has no CUDA provider")
    with redirect_stdout(io.StringIO()):  # It prints what it misses, into the command line's JSON or CSV.
        onnxruntime.preload_dlls()
    session = load_graph(bundle, "cuda")
    if session.get_providers()[0] != CUDA:
        raise OSError("the CUDA libraries did not load; install the cuda extra")
    return session


def _has_gpu() -> bool:
    """Ask the driver, which is far quicker than loading the CUDA libraries to find out."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def _unusable(bundle: Bundle, cause: str) -> SetupError:
    return SetupError("damaged_bundle", f"The model bundle in {bundle.folder} cannot be run: {cause}.")
