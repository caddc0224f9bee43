"""The peers' ResNet50. Run as a module, it writes the network as float ONNX to the path given."""

import sys

import torch
from torchvision.models import ResNet, resnet50

from benchmarks.peers import USUAL_SIZE
from benchmarks.peers.pictures import LABELS


def build() -> ResNet:
    """Return the network with random weights, which take as long as trained ones and need no download."""
    torch.manual_seed(0)
    return resnet50(num_classes=len(LABELS)).eval()


if __name__ == "__main__":
    example = torch.zeros(2, 3, USUAL_SIZE, USUAL_SIZE)
    batch = {0: torch.export.Dim("batch")}
    network = torch.nn.Sequential(build(), torch.nn.Softmax(1)).eval()
    torch.onnx.export(
        network, (example,), sys.argv[1], input_names=["films"], dynamic_shapes=(batch,), external_data=False
    )
