"""The third stage for the default model: classes, lungs, lesions and the gate, learned together."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from cxr_triage.inference.manifest import NORMAL
from cxr_triage_training.engine.trainer import TrainingModule
from cxr_triage_training.models.network import Network
from cxr_triage_training.recipes.triage.examples import Example, Examples
from cxr_triage_training.recipes.triage.losses import (
    attention_loss,
    lesion_loss,
    lung_loss,
    partial_label_loss,
)
from cxr_triage_training.recipes.triage.options import RobustSchedule


class RobustStage(TrainingModule):
    config: RobustSchedule

    def __init__(self, network: Network, examples: Examples, config: RobustSchedule) -> None:
        super().__init__(config, films=len(examples.records), weights=examples.weights())
        self.network, self.examples = network, examples
        # The first layers see edges, which hospitals share, and cost a sixth of the time to train.
        for name, layer in network.encoder.body.named_children():
            layer.requires_grad_(name not in ("conv1", "bn1", "layer1"))

    def optimizer(self, parameters: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
        rate, decay = self.config.learning_rate, self.config.weight_decay
        return torch.optim.AdamW(parameters, rate, weight_decay=decay, fused=True)

    def example(self, index: int, rng: np.random.Generator) -> Example:
        sizes = self.config.sizes
        return self.examples.draw(index, rng, sizes[self.current_epoch * len(sizes) // self.config.epochs])

    def loss(self, batch: list[Tensor]) -> Tensor:
        films, views, classes, maps, has_lungs, has_lesions = batch
        assert self.network.triage
        fine, coarse = self.network.encoder.stages(films)[-2:]
        view_logits, map_logits = (output.float() for output in self.network.triage(fine, coarse))
        with torch.autocast(self.device.type, enabled=False):
            coarse = coarse.float()
            logits, heatmaps = self.network.head(coarse), self.network.head.heatmaps(coarse)

        outlined, lesions = maps[:, :2].sum(1), maps[:, 2]
        with_lungs = has_lungs[:, None, None]
        lungs = outlined.where(with_lungs, map_logits[:, :2].detach().sigmoid().sum(1))
        involved = (lesions / outlined.clamp(min=0.01)).clamp(max=1).where(with_lungs, lesions)
        with_lesions = lesions.amax((1, 2))[:, None] > 0
        diseases = torch.tensor([label != NORMAL for label in self.network.labels], device=self.device)
        explained = diseases.where(with_lesions, classes)
        regions = lesions.where(with_lesions[:, :, None], outlined)

        terms = {
            "classes": partial_label_loss(logits, classes),
            "view": 0.5 * cross_entropy(view_logits, views, label_smoothing=0.005),
            "lungs": 2 * lung_loss(map_logits[:, :2], maps[:, :2], has_lungs),
            "lesions": 2 * lesion_loss(map_logits[:, 2], involved, lungs, has_lesions),
            "attention": 0.2 * attention_loss(heatmaps, regions, explained),
        }
        self.log_dict(terms)
        return torch.stack(list(terms.values())).sum()
