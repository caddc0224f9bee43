"""These are the papers' augmentations: cropping, resizing, flipping and blurring."""

import cv2
import numpy as np

from cxr_triage.imaging import Grey, square


def random_crop(film: Grey, rng: np.random.Generator, size: int, *, smallest: float) -> Grey:
    """Crop at least `smallest` of the area, resize it, and mirror it half the time."""
    area = rng.uniform(smallest, 1)
    aspect = np.exp(rng.uniform(-0.29, 0.29))
    height, width = (min(len(film), round(len(film) * np.sqrt(area * a))) for a in (aspect, 1 / aspect))
    top = rng.integers(len(film) - height + 1)
    left = rng.integers(len(film) - width + 1)
    crop = square(film[top : top + height, left : left + width], size)
    return np.ascontiguousarray(crop[:, ::-1]) if rng.random() < 0.5 else crop


def ssl_view(film: Grey, rng: np.random.Generator, size: int) -> Grey:
    """Make one view for self-supervised learning. Gamma stands in for the colour jitter of photographs."""
    view = random_crop(film, rng, size, smallest=0.3)
    if rng.random() < 0.5:
        view = np.asarray(cv2.GaussianBlur(view, (0, 0), rng.uniform(0.1, 1.5)))
    curve = np.linspace(0, 1, 256) ** np.exp(rng.uniform(-0.6, 0.6)) * 255
    return np.asarray(curve.round().astype(np.uint8)[view])


def tilted_view(film: Grey, rng: np.random.Generator) -> Grey:
    """Make one view for the autoencoder: turned by up to 15 degrees, then cropped."""
    turn = cv2.getRotationMatrix2D((len(film) / 2, len(film) / 2), rng.uniform(-15, 15), 1)
    tilted = cv2.warpAffine(film, turn, film.shape, borderMode=cv2.BORDER_REPLICATE)
    return random_crop(np.asarray(tilted), rng, len(film), smallest=0.7)
