"""One training step of the default model: classes, findings, maps and the gate, learned together."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from cxr_triage.inference.manifest import NORMAL
from cxr_triage.triage.gate import View
from cxr_triage_training.engine.trainer import TrainingModule
from cxr_triage_training.models.network import Network
from cxr_triage_training.recipes.triage import losses
from cxr_triage_training.recipes.triage.config import RobustConfig
from cxr_triage_training.recipes.triage.examples import Example, Examples
from cxr_triage_training.recipes.triage.teachers import Answers, Teachers

_HEAD_RATE = 3
"""The heads learn this many times as fast as the encoder, since some of them start from nothing."""


class TriageModule(TrainingModule):
    """Trains a network that triages, on pairs of renderings of each film."""

    config: RobustConfig

    def __init__(
        self, network: Network, examples: Examples, config: RobustConfig, teachers: Sequence[Network] = ()
    ) -> None:
        super().__init__(config, films=len(examples.records), weights=examples.weights())
        self.network = network
        self.examples = examples
        self.teachers = Teachers(teachers) if teachers else None
        if config.frozen_stages:
            network.encoder.freeze(config.frozen_stages)

    def optimizer(self, parameters: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
        """Use AdamW, with a higher rate for the heads."""
        rate = self.config.learning_rate
        in_encoder = {id(parameter) for parameter in self.network.encoder.parameters()}
        encoder = [parameter for parameter in parameters if id(parameter) in in_encoder]
        heads = [parameter for parameter in parameters if id(parameter) not in in_encoder]
        groups = [{"params": encoder, "lr": rate}, {"params": heads, "lr": _HEAD_RATE * rate}]
        return torch.optim.AdamW(groups, weight_decay=self.config.weight_decay, fused=True)

    def example(self, index: int, rng: np.random.Generator) -> tuple[Example, Example]:
        """Draw a pair at the size of the present epoch."""
        sizes = self.config.sizes
        return self.examples.draw(index, rng, sizes[self.current_epoch * len(sizes) // self.config.epochs])

    def loss(self, batch: list[list[Tensor]]) -> Tensor:
        """Add up the terms over a batch of first renderings and one of second renderings."""
        fields = map(torch.cat, zip(*batch, strict=True))
        films, views, classes, findings, site_priors, framing, maps, regions, has_lungs, has_lesions = fields
        triage = self.network.triage
        assert triage
        fine, coarse = self.network.encoder.stages(films)[-2:]
        view_logits, map_logits = (output.float() for output in triage(fine, coarse))
        with torch.autocast(self.device.type, enabled=False):
            coarse = coarse.float()
            logits = self.network.head(coarse)
            heatmaps = self.network.head.heatmaps(coarse)
            finding_logits = triage.findings(coarse)
            finding_maps = torch.einsum("fc,nchw->nfhw", triage.findings.linear.weight, coarse)
            framing_logits = triage.framing(coarse)

        outlined = maps[:, :2].sum(1)
        lesions = maps[:, 2]
        with_lungs = has_lungs[:, None, None]
        seen_lungs = map_logits[:, :2].detach().sigmoid().sum(1)
        lungs = outlined.where(with_lungs, seen_lungs)
        involved = (lesions / outlined.clamp(min=0.01)).clamp(max=1).where(with_lungs, lesions)
        with_lesions = lesions.amax((1, 2))[:, None] > 0
        diseases = torch.tensor([label != NORMAL for label in self.network.labels], device=self.device)
        explained = diseases.where(with_lesions, classes)
        class_regions = lesions.where(with_lesions[:, :, None], outlined)[:, None]

        seen_involved = (map_logits[:, 2].sigmoid() * seen_lungs).sum((1, 2)) / (seen_lungs.sum((1, 2)) + 1)
        is_chest = views.chunk(2)[0] == View.FRONTAL
        same_classes = is_chest & torch.eq(*classes.chunk(2)).all(1)
        consistency = (
            2 * losses.disagreement(finding_logits.sigmoid(), is_chest)
            + 0.1 * losses.disagreement(finding_logits, is_chest)
            + 3 * losses.disagreement(seen_involved[:, None], is_chest)
            + losses.disagreement(logits.softmax(1), same_classes)
        )
        terms = {
            "classes": losses.partial_label_loss(logits, classes),
            "findings": losses.binary_loss(finding_logits + site_priors, findings),
            "view": 0.5 * cross_entropy(view_logits, views, label_smoothing=0.005),
            "framing": 0.3 * losses.binary_loss(framing_logits, framing),
            "lungs": 2 * losses.lung_loss(map_logits[:, :2], maps[:, :2], has_lungs),
            "lesions": 2 * losses.lesion_loss(map_logits[:, 2], involved, lungs, has_lesions),
            "attention": 0.3 * losses.heatmap_loss(heatmaps, class_regions, explained),
            "boxes": 0.1 * losses.attention_loss(finding_maps / 4, regions, findings > 0),
            "consistency": self.config.consistency * consistency,
        }
        if self.teachers:
            answers = Answers(logits, finding_logits, map_logits)
            distillation = self.teachers.loss(films, answers, views == View.FRONTAL)
            terms["distillation"] = self.config.distillation * distillation
        self.log_dict(terms)
        return torch.stack(list(terms.values())).sum()
