"""Sessions on the CPU, and the batching that a GPU gets."""

import platform
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest

from cxr_triage.errors import DeviceError, SetupError
from cxr_triage.imaging import square
from cxr_triage.inference import batching
from cxr_triage.inference.batching import BATCH_SIZES, Batcher
from cxr_triage.inference.bundle import GRAPHS, Bundle, find_bundles
from cxr_triage.inference.session import CPU, CUDA, VNNI_FEATURES, Session, load_graph
from tests import films
from tests.server import wait_for


@pytest.fixture(scope="module")
def bundle():
    return find_bundles()["ssl-transfer"]


@pytest.fixture(scope="module")
def automatic(bundle):
    return Session(bundle, device="auto")


def probabilities(manifest, logits):
    return manifest.calibration.probabilities(logits, manifest.labels)


class FakeGpu:
    """Loads graphs that answer each film with its first pixel, once the GPU is `free` to."""

    def __init__(self):
        self.sizes_by_graph = []
        self.broken = False
        self.free = threading.Event()
        self.free.set()

    def load_graph(self):
        sizes = []
        self.sizes_by_graph.append(sizes)

        def graph(batch):
            sizes.append(len(batch))
            assert self.free.wait(30)
            if self.broken:
                raise RuntimeError("CUDA failure 719")
            return [batch[:, 0, 0].copy()]

        return graph


@pytest.fixture
def gpu():
    return FakeGpu()


@pytest.fixture
def batcher(gpu, monkeypatch):
    monkeypatch.setattr(batching, "PROBE_SECONDS", 0.1)
    yield Batcher(gpu.load_graph, input_size=2)
    gpu.broken = False
    gpu.free.set()


def film(value):
    return np.full((2, 2), value, np.uint8)


def test_every_batch_size_is_warmed_up_and_a_lone_film_runs_alone(gpu):
    assert Batcher(gpu.load_graph, input_size=2).run(film(7)) == [7]
    assert gpu.sizes_by_graph == [[1, 1], [4], [16]]


def test_films_share_batches_and_keep_their_answers_while_each_graph_keeps_one_shape(gpu, batcher):
    gpu.free.clear()
    threading.Timer(0.5, gpu.free.set).start()
    with ThreadPoolExecutor(40) as threads:
        assert list(threads.map(batcher.run, map(film, range(40)))) == [[value] for value in range(40)]
    assert [set(sizes) for sizes in gpu.sizes_by_graph] == [{size} for size in BATCH_SIZES]
    assert len(gpu.sizes_by_graph[-1]) > 1


def test_a_gpu_that_fails_while_idle_fails_readiness_until_it_recovers(
    gpu, batcher, client, pipeline, monkeypatch
):
    monkeypatch.setattr(pipeline.default, "_batcher", batcher)
    assert client.get("/readyz").status_code == 200
    gpu.broken = True
    wait_for(lambda: client.get("/readyz").status_code == 503)
    refused = client.post("/v1/predict", content=films.png())
    assert (refused.status_code, refused.json()["code"]) == (503, "device_failed")
    gpu.broken = False
    wait_for(lambda: client.get("/readyz").status_code == 200)
    assert batcher.run(film(3)) == [3]


def test_a_hung_gpu_fails_its_callers_and_counts_as_failed(gpu, batcher, monkeypatch):
    monkeypatch.setattr(batching, "HUNG_SECONDS", 0.2)
    gpu.free.clear()
    with pytest.raises(DeviceError):
        batcher.run(film(1))
    wait_for(lambda: not batcher.is_working)


def test_a_failed_warm_up_is_raised(gpu):
    gpu.broken = True
    with pytest.raises(RuntimeError, match="CUDA failure"):
        Batcher(gpu.load_graph, input_size=2)


def test_the_gpu_graph_takes_batches_and_agrees_with_the_cpu_graph(bundle, pipeline):
    import onnxruntime

    graph = onnxruntime.InferenceSession(bundle.folder / GRAPHS["cuda"], providers=[CPU])
    batch = np.stack([square(pixels, bundle.manifest.input_size) for pixels in (films.leg(), films.chest())])
    (logits,) = graph.run(["logits"], {"films": batch})
    expected = probabilities(bundle.manifest, pipeline.default.run(films.chest())["logits"])
    assert probabilities(bundle.manifest, logits[1]) == pytest.approx(expected, abs=0.1)


def with_weights(bundle, *, narrow):
    return replace(bundle, manifest=bundle.manifest.model_copy(update={"narrow_weights": narrow}))


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("features", [(), VNNI_FEATURES[:1], VNNI_FEATURES[1:]])
def test_a_cpu_gets_the_slower_kernels_exactly_when_the_quickest_could_saturate(
    bundle, monkeypatch, features, narrow
):
    # ONNX Runtime picks its kernels by the real CPU, so the wrong answers show only on one without VNNI.
    monkeypatch.setattr(cv2, "checkHardwareSupport", lambda feature: feature in features)
    options = load_graph(with_weights(bundle, narrow=narrow), "cpu").get_session_options()
    if features or narrow:
        with pytest.raises(RuntimeError, match="x64quantprecision"):
            options.get_session_config_entry("session.x64quantprecision")
    else:
        assert options.get_session_config_entry("session.x64quantprecision") == "1"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="VNNI is an x86 extension.")
def test_the_kernels_for_x86_without_vnni_give_the_same_answer(bundle, pipeline, monkeypatch):
    assert [cv2.getHardwareFeatureName(number) for number in VNNI_FEATURES] == ["AVX512VNNI", "AVX_VNNI"]
    monkeypatch.setattr(cv2, "checkHardwareSupport", lambda _: False)
    careful = Session(with_weights(bundle, narrow=False), device="cpu").run(films.chest())
    assert careful["logits"] == pytest.approx(pipeline.default.run(films.chest())["logits"], abs=0.01)


def test_the_default_models_weights_are_as_narrow_as_its_manifest_says(bundle):
    tensors = onnx.load(bundle.folder / GRAPHS["cpu"]).graph.initializer
    weights = [onnx.numpy_helper.to_array(t) for t in tensors if t.data_type == onnx.TensorProto.INT8]
    assert bundle.manifest.narrow_weights
    assert max(np.abs(weight.astype(int)).max() for weight in weights) == 64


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
        gpu = Session(bundle, device="cuda")
        cpu = pipeline.sessions[name]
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
