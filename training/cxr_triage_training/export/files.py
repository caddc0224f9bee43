"""A bundle's graphs on disk, with each large tensor stored once for all of them."""

from collections.abc import Mapping
from pathlib import Path

import onnx
from onnx import ModelProto
from onnx.external_data_helper import set_external_data

from cxr_triage.inference.bundle import GRAPHS, WEIGHTS, Bundle
from cxr_triage.inference.manifest import Manifest

_INLINE_BYTES, _ALIGNMENT = 1024, 64


def write_bundle(folder: Path, graphs: Mapping[str, ModelProto], manifest: Manifest) -> Bundle:
    """`graphs` are by device, and lose their tensors to the weights file."""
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
    return Bundle.seal(folder, manifest)
