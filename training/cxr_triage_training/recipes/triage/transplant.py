"""One film's lungs in another film's surroundings, so that the surroundings say nothing of the label."""

import cv2
import numpy as np

from cxr_triage.imaging import Grey
from cxr_triage_training.recipes.triage.styles import as_grey, match_tones


def transplant(film: Grey, lungs: Grey, host: Grey, host_lungs: Grey) -> Grey:
    """Keep the film's lungs where they are, in the host's tones, and fit the host around them."""
    (x, y, width, height), (hx, hy, host_width, host_height) = map(cv2.boundingRect, (lungs, host_lungs))
    across, down = width / host_width, height / host_height
    fit = np.array([[across, 0, x - hx * across], [0, down, y - hy * down]])
    host = np.asarray(cv2.warpAffine(host, fit, film.shape, borderMode=cv2.BORDER_REPLICATE))
    # The host's own lungs are covered too, or its lesions would show round the edge.
    both = cv2.max(lungs, cv2.warpAffine(host_lungs, fit, film.shape))
    hull = cv2.fillConvexPoly(np.zeros(film.shape, np.float32), cv2.convexHull(cv2.findNonZero(both)), 1)
    margin = (len(film) // 12 | 1,) * 2
    kept = cv2.blur(cv2.dilate(hull, np.ones(margin, np.uint8)), margin)
    return as_grey(kept * match_tones(film, host) + (1 - kept) * host)
