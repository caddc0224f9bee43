"""A network as ONNX graphs that join by name, so that the encoder alone can change precision.

films -> standardised -> fine, coarse -> logits, heatmaps, features, feature_map
                                      -> view, framing, lungs, lesions, if the network triages
"""

from collections.abc import Callable, Sequence

import onnx
import torch
from onnx import ModelProto
from torch import Tensor, nn

from cxr_triage_training.models.encoder import Encoder, standardise
from cxr_triage_training.models.heads import LinearHead, TriageHead

FINE = "fine"
COARSE = "coarse"
"""These are the encoder's last two feature maps."""
TRIAGE_OUTPUTS = ("view", "framing", "lungs", "lesions")


def input_graph(films: Tensor) -> ModelProto:
    """Trace the step that removes each film's mean and spread."""
    return _trace(nn.Identity(), lambda films: [standardise(films)], {"films": films}, ["standardised"])


def encoder_graph(encoder: Encoder, films: Tensor, maps: Sequence[str]) -> ModelProto:
    """Trace an encoder up to its last feature maps, which take the names in `maps`."""
    inputs = {"standardised": standardise(films)}
    return _trace(encoder, lambda grey: encoder.feature_maps(grey)[-len(maps) :], inputs, maps)


def class_graph(head: LinearHead, coarse: Tensor) -> ModelProto:
    """Trace a class head. It also gives out what the heads of findings read."""

    def outputs(coarse: Tensor) -> list[Tensor]:
        return [head(coarse), head.heatmaps(coarse), coarse.mean((2, 3)), coarse.clone()]

    return _trace(head, outputs, {COARSE: coarse}, ["logits", "heatmaps", "features", "feature_map"])


def triage_graph(head: TriageHead, fine: Tensor, coarse: Tensor) -> ModelProto:
    """Trace the gate, the framing and the maps. The findings' heads stay outside, to be refitted."""

    def outputs(fine: Tensor, coarse: Tensor) -> list[Tensor]:
        view, maps = head(fine, coarse)
        shares = maps.sigmoid()
        return [view.softmax(1), head.framing(coarse).sigmoid(), shares[:, :2], shares[:, 2]]

    return _trace(head, outputs, {FINE: fine, COARSE: coarse}, TRIAGE_OUTPUTS)


def join(*pieces: ModelProto) -> ModelProto:
    """Return one graph, in which a piece's inputs are the earlier pieces' outputs of the same name."""
    consumed = {value.name for piece in pieces for value in piece.graph.input}
    graphs = [_prefixed(piece, index).graph for index, piece in enumerate(pieces)]
    graph = onnx.helper.make_graph(
        [node for graph in graphs for node in graph.node],
        "cxr-triage",
        graphs[0].input,
        [value for graph in graphs for value in graph.output if value.name not in consumed],
        [tensor for graph in graphs for tensor in graph.initializer],
    )
    opsets = [onnx.helper.make_opsetid("", _OPSET)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=pieces[0].ir_version)


_OPSET = 20


def _prefixed(piece: ModelProto, index: int) -> ModelProto:
    """Return a copy whose inner names cannot collide with another piece's."""
    renamed = onnx.compose.add_prefix(piece, f"{index}/")
    graph = renamed.graph
    public = {value.name: value.name.removeprefix(f"{index}/") for value in [*graph.input, *graph.output]}
    for value in [*graph.input, *graph.output]:
        value.name = public[value.name]
    for node in graph.node:
        node.input[:] = [public.get(name, name) for name in node.input]
        node.output[:] = [public.get(name, name) for name in node.output]
        del node.metadata_props[:]  # The exporter's stack traces name local paths.
    for tensor in graph.initializer:
        del tensor.metadata_props[:]
    for value in [*graph.input, *graph.output]:
        del value.metadata_props[:]
    return renamed


class _Piece(nn.Module):
    def __init__(self, owner: nn.Module, function: Callable[..., list[Tensor]]) -> None:
        super().__init__()
        self.owner = owner
        self.function = function

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return self.function(*inputs)


def _trace(
    owner: nn.Module, function: Callable[..., list[Tensor]], inputs: dict[str, Tensor], outputs: Sequence[str]
) -> ModelProto:
    batch = torch.export.Dim("batch")
    program = torch.onnx.export(
        _Piece(owner, function).eval(),
        tuple(tensor.contiguous() for tensor in inputs.values()),
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_shapes=(tuple({0: batch} for _ in inputs),),
        opset_version=_OPSET,
        verbose=False,
    )
    assert program
    return program.model_proto
