"""The encoder in int8, in float or in half precision, always over the same int8 weights."""

import copy
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, numpy_helper
from onnx.helper import make_node
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16


class _Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, name: str, samples: NDArray[np.float32]) -> None:
        self._feeds = ({name: sample[None]} for sample in samples)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def to_int8(
    encoder: ModelProto, samples: NDArray[np.float32], *, clip: bool, narrow: bool = False
) -> ModelProto:
    """Quantise. An activation's range spans the samples or, with `clip`, is the mean of its range in each.

    `narrow` weights have seven bits.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "int8.onnx"
        quantization.quantize_static(
            copy.deepcopy(encoder),
            path,
            _Samples(encoder.graph.input[0].name, samples),
            per_channel=True,
            reduce_range=narrow,
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"CalibMovingAverage": clip},
        )
        return onnx.load(path)


def to_float(encoder: ModelProto, int8: ModelProto) -> ModelProto:
    """Return the encoder in float, over the weights of `int8`."""
    return _with_weights_of(int8, encoder)


def to_half(encoder: ModelProto, int8: ModelProto) -> ModelProto:
    """Return the encoder in half precision, over the weights of `int8`."""
    return _with_weights_of(int8, convert_float_to_float16(copy.deepcopy(encoder), keep_io_types=True))


def _with_weights_of(int8: ModelProto, encoder: ModelProto) -> ModelProto:
    """Weights are rebuilt by Cast and Mul, which ONNX Runtime folds at load, unlike DequantizeLinear."""
    quantised = {tensor.name: tensor for tensor in int8.graph.initializer}
    tensors = []
    nodes = []
    for tensor in encoder.graph.initializer:
        steps, scale = (quantised.get(f"{tensor.name}_{part}") for part in ("quantized", "scale"))
        if steps is None or scale is None or len(steps.dims) != 4:
            tensors.append(tensor)
            continue
        tensors += [
            steps,
            numpy_helper.from_array(numpy_helper.to_array(scale).reshape(-1, 1, 1, 1), scale.name),
        ]
        nodes += [
            make_node("Cast", [steps.name], [f"{tensor.name}_steps"], to=TensorProto.FLOAT),
            make_node("Mul", [f"{tensor.name}_steps", scale.name], [f"{tensor.name}_float"]),
            make_node("Cast", [f"{tensor.name}_float"], [tensor.name], to=tensor.data_type),
        ]
    # The half converter appends the casts of the inputs, which have to come before the nodes that use them.
    nodes += sorted(encoder.graph.node, key=lambda node: node.input[0] != encoder.graph.input[0].name)
    graph = onnx.helper.make_graph(nodes, "encoder", encoder.graph.input, encoder.graph.output, tensors)
    return onnx.helper.make_model(graph, opset_imports=encoder.opset_import, ir_version=encoder.ir_version)
