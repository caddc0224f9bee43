"""Write a network as a bundle, and hold the bundle against PyTorch."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray
from onnx.external_data_helper import set_external_data

from cxr_triage.cores import usable_cores
from cxr_triage.imaging import Grey
from cxr_triage.inference.bundle import GRAPHS, WEIGHTS, Bundle, Heads
from cxr_triage.inference.manifest import Manifest
from cxr_triage.inference.session import CPU, Session, session_options
from cxr_triage_training.export.graphs import (
    COARSE,
    FINE,
    TRIAGE_OUTPUTS,
    class_graph,
    encoder_graph,
    input_graph,
    join,
    triage_graph,
)
from cxr_triage_training.export.precision import to_float, to_half, to_int8
from cxr_triage_training.models.encoder import standardise
from cxr_triage_training.models.heads import LinearHead
from cxr_triage_training.models.network import Network

_TRIAL_FILMS = 64
_BATCH_SIZE = 16
_INLINE_BYTES = 1024
_ALIGNMENT = 64


class Agreement(NamedTuple):
    """How closely a bundle's graph for the CPU follows its network in PyTorch."""

    films: int
    same_label: float
    mean_probability_gap: float


def export(
    network: Network, folder: Path, manifest: Manifest, samples: Grey, *, in_float: bool = False
) -> Bundle:
    """Write a bundle. `samples` are a few hundred preprocessed films, which set the int8 ranges.

    With `in_float` only the weights are int8, and a CPU computes in float.
    """
    network = network.cpu().eval()
    films = torch.from_numpy(samples[[0, -1]])
    with torch.no_grad():
        maps = network.encoder.stages(films)
    heads = [class_graph(network.head, maps[-1])]
    if network.triage:
        heads.append(triage_graph(network.triage, *maps[-2:]))
    start = input_graph(films)
    encoder = encoder_graph(network.encoder, films, [FINE, COARSE] if network.triage else [COARSE])
    if in_float:
        int8 = to_int8(encoder, standardise(films).numpy(), clip=False, narrow=manifest.narrow_weights)
    else:
        # Clipping rare extremes halves a ResNet's error, and multiplies the autoencoder's.
        standardised = standardise(torch.from_numpy(samples)).numpy()
        trial = samples[:_TRIAL_FILMS]
        exact = network.logits(trial, batch_size=_BATCH_SIZE).numpy()
        int8 = min(
            (
                to_int8(encoder, standardised, clip=clip, narrow=manifest.narrow_weights)
                for clip in (False, True)
            ),
            key=lambda each: np.square(_logits(join(start, each, heads[0]), trial) - exact).mean(),
        )
    encoders = {"cpu": to_float(encoder, int8) if in_float else int8, "cuda": to_half(encoder, int8)}
    graphs = {device: join(start, each, *heads) for device, each in encoders.items()}
    return _write_bundle(folder, graphs, manifest, np.array(list(network.finding_heads().values())))


def export_on_encoder(
    base: Bundle, head: LinearHead, folder: Path, manifest: Manifest, heads: Heads | None = None
) -> Bundle:
    """Write the encoder of `base` under a new class head, with `heads` for the manifest's findings.

    If the manifest triages, the gate and the maps of `base` come too.
    """
    outputs = [COARSE, *(TRIAGE_OUTPUTS if manifest.thresholds else ())]
    graphs = {}
    for device, name in GRAPHS.items():
        model = onnx.shape_inference.infer_shapes(onnx.load(base.folder / name))
        graphs[device] = onnx.utils.Extractor(model).extract_model(["films"], outputs)
    shape = [axis.dim_value for axis in graphs["cpu"].graph.output[0].type.tensor_type.shape.dim[1:]]
    classes = class_graph(head, torch.zeros(2, *shape))
    joined = {device: join(graph, classes) for device, graph in graphs.items()}
    return _write_bundle(folder, joined, manifest, heads)


def compare(network: Network, bundle: Bundle, films: Grey) -> Agreement:
    """Hold a bundle against its network, on preprocessed films."""
    manifest = bundle.manifest
    session = Session(bundle, device="cpu")
    floats = network.eval().logits(films, batch_size=_BATCH_SIZE).numpy()
    int8 = np.stack([session.run(film)["logits"] for film in films])
    exact, served = (manifest.calibration.probabilities(each, manifest.labels) for each in (floats, int8))
    same = np.mean(exact.argmax(1) == served.argmax(1))
    gap = np.abs(exact - served).max(1).mean()
    return Agreement(len(films), round(float(same), 4), round(float(gap), 4))


def _write_bundle(
    folder: Path, graphs: Mapping[str, onnx.ModelProto], manifest: Manifest, heads: Heads | None
) -> Bundle:
    """Write the graphs for each device, with each large tensor stored once for all of them."""
    folder.mkdir(parents=True, exist_ok=True)
    offsets: dict[bytes, int] = {}
    with (folder / WEIGHTS).open("wb") as weights:
        for device, model in graphs.items():
            for tensor in model.graph.initializer:
                if len(content := tensor.raw_data) <= _INLINE_BYTES:
                    continue
                if content not in offsets:
                    offsets[content] = weights.tell()
                    weights.write(content + bytes(-len(content) % _ALIGNMENT))
                set_external_data(tensor, WEIGHTS, offsets[content], len(content))
                tensor.ClearField("raw_data")
            (folder / GRAPHS[device]).write_bytes(model.SerializeToString())
    for device in graphs:
        onnx.checker.check_model(folder / GRAPHS[device])
    return Bundle.seal(folder, manifest, heads)


def _logits(graph: onnx.ModelProto, films: Grey) -> NDArray[np.float32]:
    session = onnxruntime.InferenceSession(graph.SerializeToString(), session_options(usable_cores()), [CPU])
    return np.asarray(session.run(["logits"], {"films": films})[0])
