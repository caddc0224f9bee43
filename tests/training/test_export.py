"""Both architectures, from PyTorch to the graphs that are served."""

import numpy as np
import onnxruntime
import pytest
import torch
from pytorch_grad_cam import GradCAMPlusPlus
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

from cxr_triage.errors import SetupError
from cxr_triage.imaging import square
from cxr_triage.inference.bundle import Bundle
from cxr_triage.inference.manifest import Manifest
from cxr_triage.inference.session import CPU
from cxr_triage_training.export import release
from cxr_triage_training.export.bundling import compare, export
from cxr_triage_training.models.autoencoder import AUTOENCODER
from cxr_triage_training.models.encoder import Encoder
from cxr_triage_training.models.network import Network
from tests.films import chest, leg
from tests.training.tiny import TINY, run, write_catalog

SIZE = 128
LABELS = ("covid", "lung_opacity", "normal")
FILMS = np.stack([square(film, SIZE) for film in (chest(), leg(), 255 - chest())])


@pytest.fixture(scope="module", params=["test_resnet", AUTOENCODER])
def network(request):
    torch.manual_seed(0)
    encoder = Encoder(request.param, pretrained=False)
    return Network(
        encoder, LABELS, input_size=SIZE, findings=() if request.param == AUTOENCODER else ["opacity"]
    ).eval()


@pytest.fixture(scope="module")
def bundle(network, tmp_path_factory):
    manifest = Manifest(name="tiny", version="1", description="", labels=LABELS, input_size=SIZE)
    return export(network, tmp_path_factory.mktemp("tiny"), manifest, FILMS)


def by_the_package(network, label):
    """At the feature map's own size, where the package would stretch it over the film."""
    cam = GradCAMPlusPlus(network, [network.encoder])
    cam.get_target_width_height = lambda films: None
    with cam:
        return cam(torch.from_numpy(FILMS), [ClassifierOutputTarget(label)] * len(FILMS))


def test_the_closed_form_is_the_packages_grad_cam_plus_plus(network):
    with torch.no_grad():
        heatmaps = network.head.heatmaps(network.encoder(torch.from_numpy(FILMS))).numpy()
    assert heatmaps.max((2, 3)) == pytest.approx(1, abs=0.01)
    for label in range(len(LABELS)):
        assert heatmaps[:, label] == pytest.approx(by_the_package(network, label), abs=0.01)


@pytest.mark.parametrize("graph", ["cpu.onnx", "cuda.onnx"])
def test_each_graph_gives_the_networks_logits_and_the_packages_heatmaps(network, bundle, graph):
    session = onnxruntime.InferenceSession(bundle.folder / graph, providers=[CPU])
    logits, heatmaps = session.run(["logits", "heatmaps"], {"films": FILMS})
    assert logits == pytest.approx(network(torch.from_numpy(FILMS)).detach().numpy(), abs=0.02)
    for label in range(len(LABELS)):
        assert np.abs(heatmaps[:, label] - by_the_package(network, label)).mean() < 0.03


def test_the_graphs_name_no_folder_of_this_machine(bundle):
    for graph in bundle.folder.glob("*.onnx"):
        assert b".py" not in graph.read_bytes()


def test_the_comparison_notices_a_bundle_that_strays_from_its_network(network, bundle):
    assert compare(network, bundle, FILMS).mean_probability_gap < 0.01
    other = Network(network.encoder, LABELS, input_size=SIZE)
    torch.nn.init.constant_(other.head.linear.bias[:1], 5)
    assert compare(other, bundle, FILMS).mean_probability_gap > 0.5


@pytest.fixture
def too_wide_for_int8(tmp_path):
    """A run whose features have one channel so large that eight bits leave nothing of the others."""
    catalog = write_catalog(tmp_path / "films")
    run("train", "plain", catalog, tmp_path, *TINY, "--epochs", "15", "--size", "32")
    network, training = Network.load(tmp_path / "network.pt")
    with torch.no_grad():
        network.encoder.body.layer4[-1].bn2.bias[0] = 1e4
        network.head.linear.weight[:, 0] = 0
    network.save(tmp_path / "network.pt", training)
    return "export", catalog, tmp_path, tmp_path / "wide"


def test_a_network_that_int8_would_spoil_is_exported_in_float(too_wide_for_int8):
    assert "in float, which is slower" in run(*too_wide_for_int8)
    figures = Bundle.open(too_wide_for_int8[-1]).manifest.figures["int8"]
    assert (figures["activations"], figures["same_label"]) == ("float32", 1)
    assert figures["mean_probability_gap"] < 0.01


def test_nothing_is_written_if_float_strays_too(too_wide_for_int8, monkeypatch):
    monkeypatch.setattr(release, "MOST_DRIFT", -1)
    with pytest.raises(SetupError, match="from PyTorch's"):
        run(*too_wide_for_int8)
    assert not too_wide_for_int8[-1].exists()
