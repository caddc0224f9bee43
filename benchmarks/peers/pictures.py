"""Files to a network's input, with Pillow and pydicom as their tutorials use them."""

import io

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image
from pydicom.pixels.processing import apply_modality_lut, apply_voi_lut

LABELS = ("covid", "lung_opacity", "normal", "viral_pneumonia")

_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_SPREAD = np.array([0.229, 0.224, 0.225], np.float32)


def read(content: bytes, size: int) -> NDArray[np.float32]:
    """Return a file's picture as a square of RGB values from 0 to 1."""
    image = _read_dicom(content) if content[128:132] == b"DICM" else Image.open(io.BytesIO(content))
    small = image.resize((size, size), Image.Resampling.BILINEAR).convert("RGB")
    return np.asarray(np.asarray(small, np.float32) / 255, np.float32)


def normalise(picture: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return a picture as an ImageNet network takes it."""
    return np.ascontiguousarray(((picture - _MEAN) / _SPREAD).transpose(2, 0, 1))


def _read_dicom(content: bytes) -> Image.Image:
    dataset = pydicom.dcmread(io.BytesIO(content))
    values = apply_voi_lut(apply_modality_lut(dataset.pixel_array, dataset), dataset)
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        values = values.max() - values
    values = values - values.min()
    return Image.fromarray((values * (255 / values.max())).astype(np.uint8))
