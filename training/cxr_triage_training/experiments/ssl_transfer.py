"""Li et al. compare nine methods at four shares of the labels, and six backbones."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from cxr_triage.errors import SetupError
from cxr_triage.inference.manifest import FOUR_CLASSES
from cxr_triage.validation.catalog import Record, select
from cxr_triage.validation.catalog.pixels import load_films
from cxr_triage.validation.catalog.selection import describe, training_films
from cxr_triage_training.engine.config import FineTuneConfig
from cxr_triage_training.engine.runs import History, InitialWeights
from cxr_triage_training.experiments.chexnet import learnable_findings, load_chexnet, train_chexnet
from cxr_triage_training.experiments.presets import CHEXNET, SslTransferPlan
from cxr_triage_training.experiments.scorer import EpochScorer
from cxr_triage_training.recipes.finetune import fully_labelled, train_plain
from cxr_triage_training.recipes.ssl import MethodName
from cxr_triage_training.recipes.ssl.recipe import train_ssl

# Each method starts from ImageNet weights or not, and may have a self-supervised stage.
METHODS = {
    "SSL transfer": (True, MethodName.CROSS),
    "Transfer": (True, None),
    "Cross": (False, MethodName.CROSS),
    "BYOL": (False, MethodName.BYOL),
    "SimSiam": (False, MethodName.SIMSIAM),
    "SimCLR": (False, MethodName.SIMCLR),
    "PIRL-Jigsaw": (False, MethodName.PIRL_JIGSAW),
    "PIRL-Rotation": (False, MethodName.PIRL_ROTATION),
    "From scratch": (False, None),
}


class Benchmark:
    """These are the films on which every method is fine-tuned and scored, at `size` pixels a side."""

    def __init__(self, films: Sequence[Record], foreign: Sequence[Record], size: int) -> None:
        films = fully_labelled(films)
        self.train = training_films(films)
        self.test = select(films, splits=["test"])
        self.foreign = foreign
        if any({film.label for film in part} != set(FOUR_CLASSES) for part in (self.train, self.test)):
            message = f"The train and test films must be of {', '.join(FOUR_CLASSES)}."
            raise SetupError("wrong_classes", message)
        self.test_pixels = load_films([film.path for film in self.test], size)
        self.foreign_pixels = load_films([film.path for film in foreign], size)

    def fine_tune(self, run: Path, start: InitialWeights, config: FineTuneConfig) -> dict[str, Any]:
        """Fine-tune from `start` into the folder `run`, and return the scores."""
        scorer = EpochScorer(run, self.test_pixels, [film.label for film in self.test], self.foreign_pixels)
        scored_on = describe([*self.test, *self.foreign])["listing"]
        train_plain(run, self.train, start, config, [scorer], scored_on=scored_on)
        return scorer.summary()

    def check_unseen(self, films: Sequence[Record]) -> None:
        """Refuse to train on a film that methods are scored on."""
        scored = {film.path.resolve() for film in (*self.test, *self.foreign)}
        if seen := next((film.path for film in films if film.path.resolve() in scored), None):
            raise SetupError("bad_option", f"{seen} is a test or foreign film, so nothing may train on it.")

    def describe(self) -> dict[str, Any]:
        """Count the films of each part, for the results file."""
        return {"train": describe(self.train), "test": describe(self.test), "foreign": describe(self.foreign)}


def run_recipe(
    run: Path,
    films: Sequence[Record],
    foreign: Sequence[Record],
    start: InitialWeights,
    config: FineTuneConfig,
) -> dict[str, Any]:
    """Run the paper's own method alone, so that it can have a larger budget than a comparison allows."""
    if (start.history[0]["weights"], start.history[-1].get("method")) != ("published", MethodName.CROSS):
        raise SetupError("bad_option", "--start must be a `train ssl` run of `cross`, from ImageNet weights.")
    benchmark = Benchmark(films, foreign, config.size)
    scores = benchmark.fine_tune(run, start, config)
    return {
        "start": start.history,
        "fine_tuning": asdict(config),
        "data": benchmark.describe(),
        "scores": scores,
    }


class Comparison:
    """This runs the comparison, or some of its backbones, with one folder for each method.

    `chexnet` is a file of CheXNet's weights, or the films to train it on. Without either, that row starts
    from ImageNet weights alone.
    """

    def __init__(
        self,
        folder: Path,
        films: Sequence[Record],
        foreign: Sequence[Record],
        plan: SslTransferPlan,
        *,
        chexnet: Path | Sequence[Record] | None,
        announce: Callable[[str], None],
    ) -> None:
        self.folder = folder
        self.plan = plan
        self.announce = announce
        self.benchmark = Benchmark(films, foreign, plan.fine_tuning.size)
        self.starts = {
            name: InitialWeights.of(architecture, pretrained=name not in plan.from_scratch)
            for name, architecture in plan.backbones
        }
        self.chexnet_films: Sequence[Record] = ()
        if CHEXNET in self.starts and isinstance(chexnet, Path):
            self.starts[CHEXNET] = load_chexnet(chexnet)
        elif CHEXNET in self.starts and isinstance(chexnet, Sequence):
            learnable_findings(chexnet)
            self.benchmark.check_unseen(chexnet)
            self.chexnet_films = chexnet
        for name, start in self.starts.items():
            try:
                start.encoder()  # A failed download stops the command now, not hours later.
            except SetupError as error:
                message = f"{error} Use --from-scratch {name}, or --skip {name}."
                raise SetupError(error.code, message) from error

    def run(self) -> dict[str, Any]:
        """Train and score every method and every backbone of the plan."""
        methods = {name: self._run_method(name) for name in METHODS}
        results = {"plan": asdict(self.plan), "data": self.benchmark.describe(), "methods": methods}
        return _with_backbones(results, *self._run_backbones(methods))

    def add_backbones(self, read_earlier: Callable[[], dict[str, Any] | None]) -> dict[str, Any]:
        """Train and score just the plan's backbones, and put their rows into earlier results."""
        scores, histories = self._run_backbones(self._comparable(read_earlier())["methods"])
        # Another command may have added its own rows in the hours that these took.
        earlier = self._comparable(read_earlier())
        backbones = dict(earlier["plan"]["backbones"]) | dict(self.plan.backbones)
        plan = {**earlier["plan"], "backbones": [*backbones.items()]}
        return _with_backbones({**earlier, "plan": plan}, scores, histories)

    def _comparable(self, earlier: dict[str, Any] | None) -> dict[str, Any]:
        """Return the earlier results, if new rows would compare with theirs."""
        if earlier is None:
            raise SetupError(
                "no_results", "--backbone adds to the results of a whole run, and --report has none."
            )
        plan = asdict(self.plan)
        shared = ("architecture", "fine_tuning", "shortest_epoch")
        if earlier["data"] != self.benchmark.describe() or any(earlier["plan"][k] != plan[k] for k in shared):
            message = (
                "The earlier results come from other films or another preset, so the rows would not compare."
            )
            raise SetupError("changed_run", message)
        return earlier

    def _run_backbones(self, methods: dict[str, Any]) -> tuple[dict[str, Any], dict[str, History]]:
        """Return each backbone's scores, and the history of the weights that it started from."""
        if self.chexnet_films:
            self.announce(f"{CHEXNET}: training on findings")
            run = self._folder(CHEXNET) / "findings"
            train_chexnet(run, self.chexnet_films, self.starts[CHEXNET], self.plan.chexnet)
            starts = {**self.starts, CHEXNET: InitialWeights.of(run)}
        else:
            starts = self.starts
        scores = {}
        for name, start in starts.items():
            is_transfer = start.history == InitialWeights.of(self.plan.architecture).history
            scores[name] = methods["Transfer"]["100%"] if is_transfer else self._fine_tune(name, start)
        return scores, {name: start.history for name, start in starts.items()}

    def _run_method(self, name: str) -> dict[str, Any]:
        """Run a method's self-supervised stage, if it has one, and fine-tune on each share of the labels."""
        pretrained, method = METHODS[name]
        start = InitialWeights.of(self.plan.architecture, pretrained=pretrained)
        if method:
            self.announce(f"{name}: the self-supervised stage")
            run = self._folder(name) / "ssl"
            train_ssl(run, self.benchmark.train, start, method, self.plan.ssl)
            start = InitialWeights.of(run)
        return {f"{share:.0%}": self._fine_tune(name, start, share) for share in self.plan.label_shares}

    def _fine_tune(self, name: str, start: InitialWeights, share: float = 1.0) -> dict[str, Any]:
        self.announce(f"{name}: fine-tuning on {share:.0%} of the labels")
        shortest = self.plan.shortest_epoch
        repeated = shortest if len(self.benchmark.train) * share < shortest else None
        config = replace(self.plan.fine_tuning, label_share=share, films_per_epoch=repeated)
        return self.benchmark.fine_tune(self._folder(name) / f"labels-{share * 100:g}", start, config)

    def _folder(self, name: str) -> Path:
        return self.folder / name.lower().replace(" ", "-")


def _with_backbones(
    results: dict[str, Any], scores: dict[str, Any], histories: dict[str, History]
) -> dict[str, Any]:
    given = results.get("chexnet_weights_given", False)
    if CHEXNET in histories:
        given = histories[CHEXNET][0]["weights"] not in ("published", "random")
    return {
        **results,
        "chexnet_weights_given": given,
        "backbones": results.get("backbones", {}) | scores,
        "starts": results.get("starts", {}) | histories,
    }
