"""How a device trains. Every algorithm in a comparison gets the same recipe."""

from dataclasses import dataclass
from typing import Literal

from .options import option


@dataclass(frozen=True)
class Recipe:
    steps: int = option(40, "optimiser steps per device and round", low=1, high=1_000_000)
    epochs: float = option(0.0, "passes over the labelled images per round, in place of steps", high=1000)
    optimiser: Literal["sgd", "adam"] = option("sgd", "sgd or adam")
    lr: float = option(0.05, "learning rate", low=1e-8, high=10)
    final_lr_share: float = option(0.2, "share of lr left in the last round (cosine); 1 keeps it constant", high=1)
    momentum: float = option(0.9, "SGD momentum", high=0.999)
    weight_decay: float = option(5e-4, "weight decay", high=1)
    labelled_batch: int = option(20, "labelled images per step", low=1, high=4096)
    unlabelled_batch: int = option(100, "unlabelled images per step", low=1, high=4096)
    public_batch: int = option(100, "public samples per step", low=1, high=4096)
    unlabelled_weight: float = option(1.0, "weight of the loss on unlabelled images; 0 turns it off")
    public_weight: float = option(1.0, "weight of the loss on the public set; 0 turns it off")
    threshold: float = option(0.8, "confidence above which FixMatch trusts a prediction", high=1)
    max_gradient: float = option(1.0, "largest gradient norm with unlabelled images; 0 lifts the limit")
    shift: bool = option(True, "augment labelled images, by moving them a few pixels (and by flip)")
    flip: bool = option(False, "mirror images; wrong for digits, text and X-rays")
    personal_prior: bool = option(True, "train balanced by logit adjustment, and add the local class prior back")
