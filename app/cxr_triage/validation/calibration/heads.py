"""A finding's head, refitted on a site's films over the frozen encoder."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from cxr_triage.validation.statistics import Array

_WEIGHT_SPREAD = 12.0
"""The prior's standard deviation for a change of the weights, where features are centred and of length 1."""
_SLOPE_SPREAD = 0.25
"""The same for the factor on the present head, which is 1 if the head is kept."""


def head_logits(head: Array, features: Array) -> Array:
    """Return one head's logit for each row of features."""
    return np.asarray(features @ head[:-1] + head[-1], float)


def refit_head(head: Array, features: Array, positive: Array) -> Array:
    """Fit a logistic regression that is shrunk towards `head`, so that a few films change it little.

    Films with the finding weigh as much in all as those without, as they did in training.
    """
    if positive.all() or not positive.any():
        return head
    centre = features.mean(0)
    scale = float(np.sqrt(features.var(0).sum())) or 1.0
    scaled = ((features - centre) / scale).astype(np.float32)
    present = head_logits(head, features)
    middle = present.mean()
    present -= middle
    weights = np.where(positive, 0.5 / positive.mean(), 0.5 / (1 - positive.mean()))

    def cost(parameters: Array) -> tuple[float, Array]:
        bias, stretch = parameters[:2]
        change = parameters[2:]
        slope = 1 + _SLOPE_SPREAD * stretch
        logits = bias + slope * present + _WEIGHT_SPREAD * (scaled @ change.astype(np.float32))
        surprise = weights @ (np.logaddexp(0, logits) - positive * logits)
        errors = weights * (expit(logits) - positive)
        gradient = np.concatenate(
            [
                [errors.sum(), _SLOPE_SPREAD * errors @ present + stretch],
                _WEIGHT_SPREAD * (errors.astype(np.float32) @ scaled) + change,
            ]
        )
        return float(surprise + parameters[1:] @ parameters[1:] / 2), gradient

    fitted = minimize(cost, np.zeros(len(head) + 1), jac=True, method="L-BFGS-B", options={"ftol": 1e-5}).x
    slope = 1 + _SLOPE_SPREAD * fitted[1]
    change = fitted[2:] * _WEIGHT_SPREAD / scale
    bias = fitted[0] + slope * (head[-1] - middle) - change @ centre
    return np.append(slope * head[:-1] + change, bias).astype(np.float32)
