"""A bundle's int8 weights, turned back into a network that can be trained further."""

from itertools import pairwise
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from cxr_triage.errors import SetupError
from cxr_triage.imaging import Grey
from cxr_triage.inference.bundle import GRAPHS, WEIGHTS, Bundle
from cxr_triage_training.engine.runs import InitialWeights
from cxr_triage_training.models.encoder import Encoder
from cxr_triage_training.models.network import Network

_FILTER_SCALE = 0.02
"""A filter of an ImageNet ResNet has about this root mean square, and the learning rates suit it."""


def initial_weights(bundle: Bundle) -> InitialWeights:
    """Return a bundle's history and a blank encoder of its architecture, for `restore` to fill."""
    architecture = bundle.manifest.architecture
    if "resnet" not in architecture or bundle.manifest.thresholds is None:
        raise SetupError("unknown_start", f"{bundle.folder} is not a ResNet that `train robust` made.")
    restored = {"stage": "restore", "weights": f"sha256:{bundle.manifest.checksums[WEIGHTS]}"}
    history = [*bundle.manifest.stages, restored]
    return InitialWeights(history, lambda: Encoder(architecture, pretrained=False))


@torch.no_grad()
def restore(network: Network, bundle: Bundle, samples: Grey) -> None:
    """Give `network` the bundle's encoder and heads.

    Export folded each batch normalisation into its convolution. `samples` give it back its statistics,
    without changing what the network computes.
    """
    graph = onnx.load(bundle.folder / GRAPHS["cuda"]).graph
    tensors = {
        tensor.name.partition("owner.")[2]: torch.from_numpy(numpy_helper.to_array(tensor).astype(np.float32))
        for tensor in graph.initializer
    }
    hooks = []
    for (name, convolution), (_, norm) in pairwise(network.encoder.named_modules()):
        if isinstance(convolution, nn.Conv2d):
            weight = tensors[f"{name}.weight_quantized"] * tensors[f"{name}.weight_scale"]
            hooks.append(_unfold(convolution, norm, weight, tensors.get(f"{name}.weight_bias", 0.0)))
    network.eval().encoder(torch.from_numpy(samples))
    network.train()
    for hook in hooks:
        hook.remove()
    for head in filter(None, (network.head, network.triage)):
        head.load_state_dict(
            {name: tensors[name] for name in head.state_dict().keys() & tensors}, strict=False
        )
    names = [spec.name for spec in bundle.manifest.findings]
    network.set_finding_heads(dict(zip(names, bundle.heads, strict=True)))


def _unfold(convolution: nn.Conv2d, norm: Any, weight: Tensor, bias: Tensor | float) -> RemovableHandle:
    """Set the convolution now, and its normalisation when the samples reach it."""
    gain = weight.square().mean((1, 2, 3)).sqrt().clamp(min=1e-12) / _FILTER_SCALE
    convolution.weight.copy_(weight / gain[:, None, None, None])

    def adopt(_: nn.Module, inputs: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)
        norm.weight.copy_(gain * (variance + norm.eps).sqrt())
        norm.bias.copy_(bias + gain * mean)

    handle: RemovableHandle = norm.register_forward_pre_hook(adopt)
    return handle
