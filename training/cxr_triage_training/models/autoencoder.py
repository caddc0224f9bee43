"""These are the layers of the autoencoder of Kadam and Vaidya."""

from itertools import pairwise

from torch import Tensor, nn

AUTOENCODER = "autoencoder"
"""The architecture's name, beside those of timm."""


class Blocks(nn.Sequential):
    """The encoder is three blocks of convolution, pooling and ReLU.

    The paper pools last. Pooling before the ReLU gives the same result for less work.
    """

    CHANNELS = (32, 64, 128)
    STRIDE = 8

    def __init__(self) -> None:
        super().__init__()
        for given, made in pairwise((1, *self.CHANNELS)):
            self.extend(nn.Sequential(nn.Conv2d(given, made, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()))

    def forward(self, grey: Tensor) -> list[Tensor]:
        """Return the one feature map in a list, as a timm encoder returns its several."""
        return [super().forward(grey)]


def decoder() -> nn.Sequential:
    """Build the layers that rebuild a film from the encoder's feature map."""
    layers = nn.Sequential()
    for given, made in pairwise((*reversed(Blocks.CHANNELS), 1)):
        layers.extend(nn.Sequential(nn.ConvTranspose2d(given, made, 2, stride=2), nn.ReLU()))
    del layers[-1]  # A standardised film has negative values too.
    return layers
