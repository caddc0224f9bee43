"""CheXNet's weights, which the user supplies, as an encoder."""

import pickle
import re
from pathlib import Path

import torch

from cxr_triage.errors import SetupError
from cxr_triage_training.engine.runs import InitialWeights, checksum
from cxr_triage_training.models.encoder import Encoder


def chexnet_start(file: Path) -> InitialWeights:
    """`file` holds the state of torchvision's DenseNet121, under any prefix, perhaps in `state_dict`."""
    history = [{"stage": "start", "architecture": _read(file).architecture, "weights": checksum(file)}]
    return InitialWeights(history, lambda: _read(file))


def _read(file: Path) -> Encoder:
    encoder = Encoder("densenet121", pretrained=False)
    try:
        saved = torch.load(file, map_location="cpu")
        # Early versions of torchvision wrote `norm.1` for `norm1`.
        weights = {
            "features_" + re.sub(r"(norm|conv)\.(\d)\.", r"\1\2.", name.partition("features.")[2]): tensor
            for name, tensor in saved.get("state_dict", saved).items()
            if "features." in name
        }
        weights["features_conv0.weight"] = weights["features_conv0.weight"].sum(1, keepdim=True)
        encoder.body.load_state_dict(weights)
    except (pickle.UnpicklingError, EOFError, KeyError, RuntimeError) as error:
        raise SetupError("bad_weights", f"{file} does not hold the weights of a DenseNet121.") from error
    return encoder
