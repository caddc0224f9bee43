"""Each loss against its paper's equations, written out one film at a time."""

import math

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch.nn.functional import normalize

from cxr_triage.imaging import square
from cxr_triage_training.engine.config import SslConfig
from cxr_triage_training.engine.trainer import fit
from cxr_triage_training.models.encoder import Encoder
from cxr_triage_training.recipes.ssl import MethodName, pirl
from cxr_triage_training.recipes.ssl.recipe import METHODS
from cxr_triage_training.recipes.ssl.siamese import (
    SIMCLR_TEMPERATURE,
    byol_loss,
    cross_loss,
    simclr_loss,
    simsiam_loss,
)

CONFIG = SslConfig(epochs=1, batch_size=4, view_size=72, hidden_size=16, projection_size=8)


def vectors(count):
    """Return so many batches of five random vectors."""
    return list(torch.randn(count, 5, 7, generator=torch.Generator().manual_seed(0)))


def cosine(a, b):
    """Return the cosine of the angle between two vectors."""
    return float(a @ b / a.norm() / b.norm())


def distance(a, b):
    """Return the squared distance between two vectors, once each has length one."""
    return float((a / a.norm() - b / b.norm()).square().sum())


def method(name):
    """Build a method on a tiny encoder and eight films of noise."""
    torch.manual_seed(0)
    films = np.random.default_rng(0).integers(256, size=(8, 64, 64), dtype=np.uint8)
    return METHODS[name](Encoder("test_resnet", pretrained=False), films, CONFIG)


def test_cross_adds_the_distance_between_views_to_that_between_networks():
    first, second, target = vectors(3)
    expected = np.mean([distance(first[i], second[i]) + distance(second[i], target[i]) for i in range(5)])
    assert cross_loss(first, second, target).item() == pytest.approx(expected)


def test_byol_holds_each_prediction_to_the_other_views_target():
    p1, p2, z1, z2 = vectors(4)
    expected = np.mean([distance(p1[i], z2[i]) + distance(p2[i], z1[i]) for i in range(5)])
    assert byol_loss([p1, p2], [z1, z2]).item() == pytest.approx(expected)


def test_simsiam_is_the_negative_cosine_and_stops_the_gradient():
    p1, p2, z1, z2 = vectors(4)
    expected = np.mean([-cosine(p1[i], z2[i]) / 2 - cosine(p2[i], z1[i]) / 2 for i in range(5)])
    loss = simsiam_loss([p1.requires_grad_(), p2], [z1.requires_grad_(), z2.requires_grad_()])
    loss.backward()
    assert loss.item() == pytest.approx(expected, abs=1e-6)
    assert (p1.grad is None, z1.grad is None, z2.grad is None) == (False, True, True)


def test_simclr_picks_each_views_twin_out_of_the_batch():
    first, second = vectors(2)
    views = [*first, *second]
    odds = [[math.exp(cosine(a, b) / SIMCLR_TEMPERATURE) * (a is not b) for b in views] for a in views]
    expected = np.mean([-math.log(row[(i + 5) % 10] / sum(row)) for i, row in enumerate(odds)])
    assert simclr_loss(first, second).item() == pytest.approx(expected, rel=1e-5)


def test_pirl_is_noise_contrastive_estimation_against_the_memory():
    queries, memory = map(normalize, vectors(2))
    indices = [3, 0, 4, 1, 2]
    costs = []
    for query, own in zip(queries, indices, strict=True):
        odds = [math.exp(cosine(query, kept) / pirl.TEMPERATURE) for kept in memory]
        negatives = odds[:own] + odds[own + 1 :]
        h_own, *h_others = (value / (value + sum(negatives)) for value in [odds[own], *negatives])
        costs.append(-math.log(h_own) - sum(math.log(1 - h) for h in h_others))
    loss = pirl.nce_loss(queries, memory, torch.tensor(indices))
    assert loss.item() == pytest.approx(np.mean(costs), rel=1e-5)


@pytest.mark.parametrize("name", [MethodName.CROSS, MethodName.BYOL])
def test_the_target_is_a_moving_average_and_gets_no_gradient(name):
    module = method(name)
    online = next(module.online.parameters())
    target = next(module.target.parameters())
    online.data += 1
    expected = 0.996 * target + 0.004 * online
    module.loss([torch.from_numpy(module.films)] * 2).backward()
    torch.testing.assert_close(target, expected)
    assert target.grad is None


def test_a_jigsaw_has_one_patch_from_each_cell_in_a_new_order():
    view = np.arange(9, dtype=np.uint8).reshape(3, 3).repeat(16, 0).repeat(16, 1)
    patches = method(MethodName.PIRL_JIGSAW).puzzle(view, np.random.default_rng(0))
    cells = [np.unique(patch).item() for patch in patches]
    assert sorted(cells) == list(range(9)) != cells


@pytest.mark.filterwarnings("ignore")
def test_pirl_starts_from_each_films_own_features_and_remembers_what_it_sees():
    module = method(MethodName.PIRL_ROTATION)
    memories = []
    first = np.stack([square(film, 72) for film in module.films[:4]])
    expected = normalize(module.online(torch.from_numpy(first))).detach()
    fit(
        module,
        callbacks=[LambdaCallback(on_train_batch_start=lambda *_: memories.append(module.memory.clone()))],
    )
    torch.testing.assert_close(memories[0][:4], expected, atol=0.03, rtol=0)
    assert (module.memory != memories[0]).any(1).all()
    torch.testing.assert_close(module.memory.norm(dim=1), torch.ones(8))
