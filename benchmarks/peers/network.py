"""The peers' ResNet. Run as a module, it writes the usual one as float ONNX to the path given."""

import sys

import torch
from torchvision.models import ResNet, get_model

from benchmarks.peers import USUAL_NETWORK, USUAL_SIZE
from benchmarks.peers.pictures import LABELS


def build(name: str) -> ResNet:
    """Return the network with random weights, which take as long as trained ones and need no download."""
    torch.manual_seed(0)
    return get_model(name, num_classes=len(LABELS)).eval()


if __name__ == "__main__":
    example = torch.zeros(2, 3, USUAL_SIZE, USUAL_SIZE)
    batch = {0: torch.export.Dim("batch")}
    network = torch.nn.Sequential(build(USUAL_NETWORK), torch.nn.Softmax(1)).eval()
    torch.onnx.export(
        network, (example,), sys.argv[1], input_names=["films"], dynamic_shapes=(batch,), external_data=False
    )
