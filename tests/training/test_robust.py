from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from torch.nn.functional import cross_entropy

from cxr_triage.errors import SetupError
from cxr_triage.imaging import square
from cxr_triage.inference.bundle import GRAPHS, SHIPPED, Bundle
from cxr_triage.inference.manifest import FOUR_CLASSES
from cxr_triage.inference.session import CPU, Session
from cxr_triage.triage.gate import View
from cxr_triage.validation.catalog import read_catalog
from cxr_triage_training.engine.runs import NETWORK, already_seen
from cxr_triage_training.export.restore import initial_weights, restore
from cxr_triage_training.models.encoder import Encoder
from cxr_triage_training.models.network import Network
from cxr_triage_training.recipes.triage.augmentation import transplant
from cxr_triage_training.recipes.triage.config import AugmentationConfig
from cxr_triage_training.recipes.triage.examples import UNKNOWN, Examples
from cxr_triage_training.recipes.triage.losses import attention_loss, lesion_loss, partial_label_loss
from cxr_triage_training.recipes.triage.teachers import Answers, Teachers
from tests.films import chest, leg
from tests.training.tiny import TINY, last_stage, run, write_catalog


def draws(tmp_path, label, **options):
    films = read_catalog(write_catalog(tmp_path, train=1, test=0))
    examples = Examples(films, [], AugmentationConfig(**{"incomplete": 0, **options}))
    rng = np.random.default_rng(0)
    return [examples.draw([film.label for film in films].index(label), rng, 64)[0] for _ in range(80)]


def answers(examples):
    return {label for example in examples for label in np.array(FOUR_CLASSES)[example.classes]}


def test_a_partial_label_costs_nothing_for_any_answer_that_it_allows():
    logits = torch.tensor([[9.0, -9, -9], [-9, 9, -9]])
    one = torch.tensor([1, 2])
    assert partial_label_loss(logits, torch.tensor([[True, True, False]] * 2)) == pytest.approx(0, abs=1e-6)
    assert partial_label_loss(logits, torch.eye(3, dtype=bool)[one]) == pytest.approx(
        cross_entropy(logits, one).item()
    )


def test_a_film_without_an_outline_teaches_nothing_of_lesions():
    logits = torch.zeros(2, 4, 4, requires_grad=True)
    ones = torch.ones(2, 4, 4)
    lesion_loss(logits, ones, ones, torch.tensor([True, False])).backward()
    assert (logits.grad[0] < 0).all()
    assert not logits.grad[1].any()


def test_a_peak_in_the_lesion_costs_less_than_one_outside():
    lesions = torch.zeros(1, 1, 4, 4)
    lesions[0, 0, :2, :2] = 1
    inside = torch.tensor([[[[8.0, 0], [0, 0]]]])
    costs = [attention_loss(heat, lesions, torch.tensor([[True]])) for heat in (inside, inside.flip(2))]
    assert costs[0] < 0.01 < 5 < costs[1]


def test_a_transplant_keeps_the_films_lungs_and_takes_the_hosts_surroundings():
    down = np.tile(np.arange(0, 256, 2, dtype="u1")[:, None], 128)
    lungs = np.pad(np.full((48, 48), 255, "u1"), 40)
    moved = transplant(down, lungs, np.ascontiguousarray(down.T), lungs).astype(int)
    assert np.abs(moved - down)[40:88, 40:88].max() <= 3
    assert np.abs(moved - down.T)[:16].max() <= 1


def test_only_a_film_in_its_own_hospitals_guise_is_called_covid(tmp_path):
    assert answers(draws(tmp_path, "covid", foreign=0, spoiled=0)) == {"covid"}
    assert answers(draws(tmp_path, "covid", foreign=1, spoiled=0)) == {"lung_opacity"}
    assert answers(draws(tmp_path, "normal", foreign=1, spoiled=0)) == {"normal"}


def test_an_abnormal_film_teaches_an_opacity_only_if_it_is_known_to_have_one(tmp_path):
    [film] = read_catalog(write_catalog(tmp_path, ["other_abnormal"], train=1, test=0))
    films = [film, replace(film, findings={"opacity": True}), replace(film, label="normal")]
    examples = Examples(films, [], AugmentationConfig(spoiled=0, incomplete=0))
    rng = np.random.default_rng(0)
    assert answers(examples.draw(0, rng, 64)) == {"lung_opacity", "normal"}
    assert answers(examples.draw(1, rng, 64)) == {"lung_opacity"}


def test_a_site_that_sent_only_sick_films_explains_a_part_of_their_label(tmp_path):
    sick, normal = read_catalog(write_catalog(tmp_path, ["covid", "normal"], train=1, test=0))
    films = [replace(sick, site="only sick"), replace(sick, site="both"), replace(normal, site="both")]
    examples = Examples(films, [], AugmentationConfig(spoiled=0))
    priors = [examples.draw(index, np.random.default_rng(0), 64)[0].site_priors for index in range(3)]
    assert np.concatenate(priors).tolist() == [1.5, 0, 0]


def test_a_cut_film_is_taught_as_incomplete_and_its_findings_are_forgotten(tmp_path):
    cut = draws(tmp_path, "covid", spoiled=0, incomplete=1)
    assert np.mean([example.framing[0] == 1 for example in cut]) > 0.9
    assert {example.findings[0] for example in cut} == {UNKNOWN}


def test_lungs_keep_the_images_sides_when_a_film_is_mirrored(tmp_path):
    for example in draws(tmp_path, "covid", spoiled=0):
        left, right = (np.average(range(4), weights=lung.sum(0)) for lung in example.maps[:2])
        assert left < right


def test_spoiled_films_teach_the_gate_and_no_class(tmp_path):
    spoiled = draws(tmp_path, "normal", spoiled=1)
    assert {example.view for example in spoiled} == set(View) - {View.FRONTAL, View.LATERAL}
    assert all(example.classes.all() for example in spoiled)


def test_a_run_without_a_site_becomes_a_bundle_that_triages(tmp_path):
    films = write_catalog(tmp_path / "films", val=10, foreign=2)
    others = write_catalog(tmp_path / "others", ("lateral", "photo"))
    config = ("--epochs", 4, "--films-per-epoch", 64, "--sizes", 64, "--learning-rate", 0.01)
    run(
        "train",
        "robust",
        films,
        tmp_path / "run",
        "--refuse",
        others,
        "--without",
        "elsewhere",
        *TINY,
        *config,
    )
    assert "elsewhere" not in str(last_stage(tmp_path / "run")["data"])

    run("export", films, tmp_path / "run", tmp_path / "ours", "--frontal-from", 0, "--samples", 16)
    bundle = Bundle.open(tmp_path / "ours")
    assert bundle.manifest.calibration.temperature != 1
    assert [(spec.name, spec.threshold > 0) for spec in bundle.manifest.findings] == [("opacity", True)]
    assert "pneumothorax" in bundle.manifest.not_looked_for
    assert bundle.manifest.figures["int8"]["films"] == 16
    outputs = Session(bundle, device="cpu").run(np.zeros((64, 64), "u1"))
    assert (outputs["view"].shape, outputs["lungs"].shape) == ((len(View),), (2, 4, 4))


def test_a_run_can_go_on_from_a_finished_one_with_all_its_heads(tmp_path):
    films = write_catalog(tmp_path / "films")
    others = write_catalog(tmp_path / "others", ("photo",))
    options = ("--refuse", others, "--epochs", 1, "--sizes", 64)
    first = tmp_path / "first"
    second = tmp_path / "second"
    run("train", "robust", films, first, *options, *TINY)
    run("train", "robust", films, second, *options, "--start", first, "--learning-rate", 0, "--seed", 1)
    (before, _), (after, training) = (Network.load(folder / NETWORK) for folder in (first, second))
    assert all(map(torch.equal, before.parameters(), after.parameters(), strict=True))
    assert not all(map(torch.equal, before.buffers(), after.buffers(), strict=True))
    assert [stage["stage"] for stage in training["stages"]] == ["start", "robust", "robust"]


def test_a_bundle_turns_back_into_a_network_that_answers_alike():
    bundle = Bundle.open(SHIPPED / "ssl-transfer")
    names = [spec.name for spec in bundle.manifest.findings]
    size = bundle.manifest.input_size
    network = Network(initial_weights(bundle).encoder(), FOUR_CLASSES, input_size=size, findings=names)
    films = np.stack([square(film, size) for film in (chest(), leg())])
    restore(network, bundle, films)
    # The GPU's graph has the same weights, without the noise of int8 activations.
    graph = onnxruntime.InferenceSession(bundle.folder / GRAPHS["cuda"], providers=[CPU])
    (served,) = graph.run(["logits"], {"films": films})
    assert network.eval().logits(films, batch_size=2).numpy() == pytest.approx(served, abs=0.05)
    assert np.array_equal(list(network.finding_heads().values()), bundle.heads)


def test_a_site_that_names_no_pneumothorax_is_taken_to_have_none(tmp_path):
    sick, normal = read_catalog(write_catalog(tmp_path, ["covid", "normal"], train=1, test=0))
    named = replace(sick, site="names it", findings={"pneumothorax": True})
    films = [named, replace(sick, site="names it"), replace(sick, site="silent"), normal]
    examples = Examples(films, [], AugmentationConfig(spoiled=0, incomplete=0))
    column = examples.findings.index("pneumothorax")
    targets = [examples.draw(index, np.random.default_rng(0), 64)[0].findings[column] for index in range(3)]
    assert targets == [1, UNKNOWN, 0]


def test_a_student_is_drawn_to_one_answer_for_both_renderings_of_a_chest():
    teacher = Network(Encoder("test_resnet", pretrained=False), FOUR_CLASSES, input_size=64, findings=["a"])
    films = torch.from_numpy(np.stack([square(film, 64) for film in (chest(), leg(), 255 - chest(), leg())]))
    with torch.no_grad():
        taught = teacher.eval().triage.findings(teacher.encoder(films))
    findings = torch.zeros(4, 1, requires_grad=True)
    student = Answers(torch.zeros(4, 4), findings, torch.zeros(4, 3, 4, 4))
    Teachers([teacher]).loss(films, student, torch.tensor([True, False, True, False])).backward()
    pull = (0.5 - taught[[0, 2]].mean().sigmoid().item()) / 2
    assert taught[0] != taught[2]
    assert findings.grad[:, 0].tolist() == pytest.approx([pull, 0, pull, 0], abs=1e-6)


def test_a_site_is_left_out_only_if_no_earlier_stage_or_teacher_saw_it(tmp_path):
    films = write_catalog(tmp_path / "films", foreign=2)
    options = ("--refuse", write_catalog(tmp_path / "others", ("photo",)), "--epochs", 1, "--sizes", 64)

    def train(name, *more):
        return run("train", "robust", films, tmp_path / name, *options, *more)

    train("teacher", *TINY)
    train("student", *TINY, "--teacher", tmp_path / "teacher")
    assert last_stage(tmp_path / "student")["teachers"][0][-1] == last_stage(tmp_path / "teacher")

    without = ("--without", "Elsewhere")
    assert "earlier stage" not in train("clean", *TINY, *without)
    assert "earlier stage saw elsewhere" in train("later", "--start", tmp_path / "teacher", *without)
    for teacher in ("teacher", "later"):
        with pytest.raises(SetupError, match="was not trained without elsewhere"):
            train("leaky", *TINY, *without, "--teacher", tmp_path / teacher)


def test_what_a_teacher_saw_counts_as_seen():
    teacher = [{"stage": "start"}, {"data": {"sites": {"Stanford": 5}}}]
    history = [{"data": {"sites": {"nih": 9}}, "teachers": [teacher]}]
    assert already_seen(history, ["stanford", "NIH", "pakistan"]) == ["nih", "stanford"]


def test_frozen_stages_keep_their_weights_and_statistics(tmp_path):
    films = write_catalog(tmp_path / "films")
    options = ("--refuse", write_catalog(tmp_path / "others", ("photo",)), "--epochs", 1, "--sizes", 64)
    first = tmp_path / "first"
    second = tmp_path / "second"
    run("train", "robust", films, first, *options, *TINY)
    run("train", "robust", films, second, *options, "--start", first, "--frozen-stages", 3)
    before, after = (Network.load(each / NETWORK)[0].encoder.body.state_dict() for each in (first, second))
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"layer3", "layer4"}
