"""The parts of an objective. A new kind of loss is a `Term` subclass with one method, `draw`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .augment import Augmentation, augment, mixup
from .images import Pool

Array = np.ndarray | Tensor
Loss = Callable[[Tensor, Tensor], Tensor]  # (logits, features) of the drawn images -> a scalar

_STEPS_PLANNED = 128  # rows reach the GPU this many steps at a time


@dataclass(frozen=True)
class Context:
    """What the loop lends to a term."""

    flip: bool
    predict: Callable[[Tensor], Tensor]  # the model's logits as it stands, in eval mode and without gradients


class Term(ABC):
    """Each step, the images of all terms go through the network together, and each term scores its own slice."""

    # Set it if `draw` and its loss use only tensor operations of fixed shape, so that a CUDA graph can replay them.
    replayable = False
    # Set it if the model's own guesses are the targets. One wild step can lock those in, so gradients are clipped.
    self_taught = False

    def __init__(self, pool: Pool, batch: int, weight: float = 1.0, sampling: Array | None = None) -> None:
        self.pool, self.batch, self.weight = pool, batch, weight
        self.sampling = None if sampling is None else self.per_image(sampling).cpu().numpy().astype(np.float64)

    @abstractmethod
    def draw(self, rows: Tensor, context: Context) -> tuple[Tensor, Loss]:
        """The network's input for these rows of the pool, and the loss to take of its output."""

    @property
    def active(self) -> bool:
        return bool(len(self.pool) and self.weight and (self.sampling is None or self.sampling.any()))

    def rows(self, batch: int, random: np.random.Generator) -> Iterator[Tensor]:
        """Endless batches: shuffled passes over the pool, or draws in proportion to `sampling`."""
        size, wanted = len(self.pool), _STEPS_PLANNED * batch
        queue = np.empty(0, np.int64)
        while True:
            if self.sampling is not None:
                queue = random.choice(size, wanted, p=self.sampling / self.sampling.sum())
            elif len(queue) < wanted:
                passes = np.tile(np.arange(size), (wanted // size + 1, 1))
                queue = np.append(queue, random.permuted(passes, axis=1))
            yield from torch.from_numpy(queue[:wanted]).to(self.pool.device).view(-1, batch)
            queue = queue[wanted:]

    def tensor(self, values: Array | float) -> Tensor:
        """A copy on the pool's device, as float32 or int64."""
        copy = values.detach().clone() if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
        return copy.to(self.pool.device, torch.float32 if copy.is_floating_point() else torch.int64)

    def per_image(self, values: Array) -> Tensor:
        if len(values) != len(self.pool):
            raise ValueError(f"{len(values)} values for a pool of {len(self.pool)} images")
        return self.tensor(values)


class Supervised(Term):
    """Cross-entropy against class numbers (N) or probabilities (N×C), one per image of the pool.

    `logit_bias` (C) is added inside the loss: with the log of the class prior, the network itself stays balanced.
    """

    replayable = True

    def __init__(
        self,
        pool: Pool,
        targets: Array,
        batch: int,
        weight: float = 1.0,
        sampling: Array | None = None,
        augmentation: Augmentation = "weak",
        logit_bias: Array | None = None,
        mixup_alpha: float = 0.0,
    ) -> None:
        super().__init__(pool, batch, weight, sampling)
        self.targets = self.per_image(targets)
        self.bias = self.tensor(0.0 if logit_bias is None else logit_bias)
        self.augmentation, self.mixup_alpha = augmentation, mixup_alpha

    def draw(self, rows: Tensor, context: Context) -> tuple[Tensor, Loss]:
        images, targets = augment(self.pool.take(rows), self.augmentation, context.flip), self.targets[rows]
        if not self.mixup_alpha:
            return images, lambda logits, _: F.cross_entropy(logits + self.bias, targets)
        images, share = mixup(images, self.mixup_alpha)

        def loss(logits: Tensor, _: Tensor) -> Tensor:
            own, other = (
                F.cross_entropy(logits + self.bias, each, reduction="none") for each in (targets, targets.roll(1, 0))
            )
            return torch.lerp(other, own, share).mean()

        return images, loss


class FixMatch(Term):
    """A confident prediction on a weak view is the target for a strong view (Sohn et al., arXiv 2001.07685)."""

    replayable = self_taught = True

    def __init__(
        self, pool: Pool, batch: int, threshold: float, weight: float = 1.0, logit_bias: Array | None = None
    ) -> None:
        super().__init__(pool, batch, weight)
        self.threshold = threshold
        self.bias = self.tensor(0.0 if logit_bias is None else logit_bias)

    def draw(self, rows: Tensor, context: Context) -> tuple[Tensor, Loss]:
        images = self.pool.take(rows)
        # The weak view needs no gradient, so it stays out of the shared pass and costs a third as much.
        belief = context.predict(augment(images, "weak", context.flip))
        confidence, guess = (belief + self.bias).softmax(1).max(1)

        def loss(logits: Tensor, _: Tensor) -> Tensor:
            return (F.cross_entropy(logits + self.bias, guess, reduction="none") * (confidence > self.threshold)).mean()

        return augment(images, "strong", context.flip), loss


class Advised(Term):
    """Soft targets from a teacher's logits (N×C), plus `own_say` times the model's, which may come to know better."""

    replayable = self_taught = True

    def __init__(
        self,
        pool: Pool,
        advice: Array,
        batch: int,
        weight: float,
        logit_bias: Array,
        own_say: float,
        augmentation: Augmentation = "weak",
    ) -> None:
        super().__init__(pool, batch, weight)
        self.advice, self.bias = self.per_image(advice), self.tensor(logit_bias)
        self.own_say, self.augmentation = own_say, augmentation

    def draw(self, rows: Tensor, context: Context) -> tuple[Tensor, Loss]:
        images = self.pool.take(rows)
        targets = (self.advice[rows] + self.own_say * context.predict(images) + self.bias).softmax(1)
        view = augment(images, self.augmentation, context.flip)
        return view, lambda logits, _: F.cross_entropy(logits + self.bias, targets)


class MatchLogits(Term):
    """Mean absolute distance from target logits (N×C)."""

    replayable = True

    def __init__(
        self, pool: Pool, targets: Array, batch: int, weight: float = 1.0, augmentation: Augmentation = "weak"
    ) -> None:
        super().__init__(pool, batch, weight)
        self.targets, self.augmentation = self.per_image(targets), augmentation

    def draw(self, rows: Tensor, context: Context) -> tuple[Tensor, Loss]:
        images = augment(self.pool.take(rows), self.augmentation, context.flip)
        return images, lambda logits, _: F.l1_loss(logits, self.targets[rows])
