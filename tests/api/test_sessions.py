import platform
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from cxr_triage.errors import SetupError
from cxr_triage.imaging import square
from cxr_triage.inference.batching import BATCH_SIZES, Batcher
from cxr_triage.inference.bundle import GRAPHS, Bundle, find_bundles
from cxr_triage.inference.session import _VNNI, CPU, CUDA, Session
from tests import films


@pytest.fixture(scope="module")
def bundle():
    return find_bundles()["ssl-transfer"]


@pytest.fixture(scope="module")
def automatic(bundle):
    return Session(bundle, device="auto")


def probabilities(manifest, logits):
    return manifest.calibration.probabilities(logits, manifest.labels)


class Graph:
    """Answers each film with its first pixel, once it is `free` to."""

    def __init__(self):
        self.sizes, self.free = [], threading.Event()
        self.free.set()

    def __call__(self, batch):
        self.sizes.append(len(batch))
        assert self.free.wait(30)
        if batch[0, 0, 0] == 255:
            raise MemoryError
        return [batch[:, 0, 0].copy()]


def film(value):
    return np.full((2, 2), value, np.uint8)


def test_every_batch_size_is_warmed_up_and_a_lone_film_runs_alone():
    graph = Graph()
    assert Batcher(graph, input_size=2).run(film(7)) == [7]
    assert graph.sizes == [*BATCH_SIZES, 1]


def test_films_that_arrive_during_a_run_share_padded_batches_and_keep_their_answers():
    graph = Graph()
    batcher = Batcher(graph, input_size=2)
    graph.sizes.clear()
    graph.free.clear()
    threading.Timer(0.5, graph.free.set).start()
    with ThreadPoolExecutor(40) as threads:
        assert list(threads.map(batcher.run, map(film, range(40)))) == [[value] for value in range(40)]
    assert set(graph.sizes) <= set(BATCH_SIZES)
    assert len(graph.sizes) < 10


def test_a_failed_batch_fails_its_callers_and_no_later_ones():
    batcher = Batcher(Graph(), input_size=2)
    with pytest.raises(MemoryError):
        batcher.run(film(255))
    assert batcher.run(film(3)) == [3]


def test_a_failed_warm_up_is_raised():
    with pytest.raises(ZeroDivisionError):
        Batcher(lambda _: 1 / 0, input_size=2)


def test_the_gpu_graph_takes_batches_and_agrees_with_the_cpu_graph(bundle, pipeline):
    import onnxruntime

    graph = onnxruntime.InferenceSession(bundle.folder / GRAPHS["cuda"], providers=[CPU])
    batch = np.stack([square(pixels, bundle.manifest.input_size) for pixels in (films.leg(), films.chest())])
    (logits,) = graph.run(["logits"], {"films": batch})
    expected = probabilities(bundle.manifest, pipeline.default.run(films.chest())["logits"])
    assert probabilities(bundle.manifest, logits[1]) == pytest.approx(expected, abs=0.1)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="VNNI is an x86 extension.")
def test_the_kernels_for_x86_without_vnni_give_the_same_answer(bundle, pipeline, monkeypatch):
    assert [cv2.getHardwareFeatureName(number) for number in _VNNI] == ["AVX512VNNI", "AVX_VNNI"]
    monkeypatch.setattr(cv2, "checkHardwareSupport", lambda _: False)
    careful, usual = (s.run(films.chest()) for s in (Session(bundle, device="cpu"), pipeline.default))
    assert careful["logits"] == pytest.approx(usual["logits"], abs=0.01)


def test_without_a_gpu_cuda_is_refused(bundle, automatic):
    if automatic.provider == CUDA:
        pytest.skip("This machine has a GPU.")
    assert automatic.provider == CPU
    with pytest.raises(SetupError, match="no GPU works"):
        Session(bundle, device="cuda")


def test_a_gpu_gives_the_cpus_answers_alone_and_in_batches(automatic, pipeline):
    if automatic.provider != CUDA:
        pytest.skip("This machine has no working GPU.")
    crops = [films.chest()[margin:, margin:] for margin in range(24)]
    for name, bundle in find_bundles().items():
        gpu, cpu = Session(bundle, device="cuda"), pipeline.sessions[name]
        with ThreadPoolExecutor(len(crops)) as threads:
            together = list(threads.map(gpu.run, crops))
        for crop, batched in zip(crops, together, strict=True):
            alone = probabilities(bundle.manifest, gpu.run(crop)["logits"])
            assert probabilities(bundle.manifest, batched["logits"]) == pytest.approx(alone, abs=0.01)
            assert probabilities(bundle.manifest, cpu.run(crop)["logits"]) == pytest.approx(alone, abs=0.1)


def test_a_bundle_whose_graph_does_not_fit_it_is_refused(bundle, tmp_path):
    folder = shutil.copytree(bundle.folder, tmp_path / "bundle")
    for change in ({"labels": ("normal", "other")}, {"input_size": 31}):
        with pytest.raises(SetupError, match="cannot be run"):
            Session(Bundle.seal(folder, bundle.manifest.model_copy(update=change)), device="cpu")
    (folder / GRAPHS["cpu"]).write_bytes(b"no graph")
    with pytest.raises(SetupError, match="cannot be run"):
        Session(Bundle.seal(folder, bundle.manifest), device="cpu")
