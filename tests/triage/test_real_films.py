"""The shipped default on the `val` split of the public films."""

from cxr_triage.inference.bundle import SHIPPED, Bundle
from cxr_triage.validation.catalog import read_catalog, select
from cxr_triage.validation.evaluation.metrics import metrics_of
from cxr_triage.validation.scoring import Scorer


def read(catalog):
    scorer = Scorer(Bundle.open(SHIPPED / "ssl-transfer"), device="cpu")
    films = select(read_catalog(catalog), splits=["val"])
    return metrics_of(scorer.score(films), scorer.bundle.manifest)


def test_it_triages_as_well_as_when_it_was_released(public_films):
    # These bounds catch a change for the worse. docs/model.md has the targets, of which some are missed.
    figures = read(public_films / "films.csv")
    assert figures["diseased_routine"].value <= 0.05
    assert figures["normal_not_routine"].value <= 0.18
    assert figures["urgency_auc"].value >= 0.97
    assert figures["peak/covid"].value >= 0.75
    assert figures["refused"].value <= 0.01


def test_it_refuses_what_is_no_frontal_chest_film(public_films):
    assert read(public_films / "not-chest.csv")["refused"].value >= 0.99
