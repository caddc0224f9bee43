"""Grey films in, feature maps out."""

from pathlib import Path
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from cxr_triage_training.models.autoencoder import AUTOENCODER, Blocks


def standardise(films: Tensor) -> Tensor:
    """Turn a batch of 8-bit films into one channel, with each film's own mean and spread removed."""
    grey = films.unsqueeze(1).float()
    centred = grey - grey.mean((2, 3), keepdim=True)
    return centred / (centred.square().mean((2, 3), keepdim=True) + 1).sqrt()


class Encoder(nn.Module):
    """A timm network without its classifier, or the autoencoder's blocks. `pretrained` means ImageNet."""

    body: Any

    def __init__(self, architecture: str, *, pretrained: bool) -> None:
        super().__init__()
        self.architecture = architecture
        if architecture == AUTOENCODER:
            self.body = Blocks()
            self.channels = list(Blocks.CHANNELS)
        else:
            self.body = timm.create_model(architecture, pretrained=pretrained, in_chans=1, features_only=True)
            self.channels = self.body.feature_info.channels()
        if not pretrained:
            # timm starts each residual branch at zero, which a short schedule barely moves.
            for layer in self.body.modules():
                if isinstance(layer, nn.BatchNorm2d):
                    layer.reset_parameters()
        self.body.to(memory_format=torch.channels_last)

    @staticmethod
    def knows(architecture: str) -> bool:
        """Say whether an encoder of this architecture can be built."""
        return architecture == AUTOENCODER or timm.is_model(architecture)

    def stages(self, films: Tensor) -> list[Tensor]:
        """Return the feature map at each stride, finest first."""
        return self.feature_maps(standardise(films))

    def feature_maps(self, standardised: Tensor) -> list[Tensor]:
        """Return what `stages` does, for films that are already standardised."""
        maps = list(self.body(standardised))
        # The maps of a ConvNeXt reach thousands, so its own classifier normalises them too.
        if self.architecture.startswith("convnext"):
            maps[-2:] = (layer_norm(each.movedim(1, 3), each.shape[1:2]).movedim(3, 1) for each in maps[-2:])
        return maps

    def freeze(self, stages: int) -> None:
        """Keep the layers that make the first `stages` feature maps as they are."""
        ends = {name.replace(".", "_") for name in self.body.feature_info.module_name()[:stages]}
        for name, layer in self.body.named_children():
            layer.train(not ends).requires_grad_(not ends)
            ends.discard(name)

    def forward(self, films: Tensor) -> Tensor:
        """Return the last feature map."""
        return self.stages(films)[-1]

    def save(self, path: Path) -> None:
        """Write the architecture's name and the weights."""
        torch.save({"architecture": self.architecture, "weights": self.state_dict()}, path)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read what `save` wrote."""
        saved = torch.load(path, map_location="cpu")
        encoder = cls(saved["architecture"], pretrained=False)
        encoder.load_state_dict(saved["weights"])
        return encoder
