"""The replacement model, which trains on an absent site's digests in its place."""

from dataclasses import dataclass

import numpy as np

from stayfit.federation.descent import BATCH, Architecture, Examples
from stayfit.federation.digests import Digests
from stayfit.federation.synthetic import RowGenerator
from stayfit.model.predictors.trees import to_scores

# The share that is kept of what digests missed in the site's last real update. All of it would
# go stale, and none would leave the digests' bias uncorrected.
CORRECTION = 0.2
# The share of a private digest's label that comes from the site's last model, which knew the
# borders between classes that their means do not show. A numeric label comes from it wholly,
# since the means of a target's ranges lie on a far steeper line than the rows do.
TAUGHT = 0.6
# After this many rounds away, a replacement's update on private digests is halved. Otherwise the
# general model ends up fitting the classes' means in place of their rows.
HALVED_AFTER = 100


@dataclass(eq=False)
class Absence:
    """What a site left behind, from its last update."""

    model: np.ndarray  # the weights that the site itself had trained
    correction: np.ndarray
    rounds: int = 0


@dataclass(frozen=True, eq=False)
class Replacer:
    """Trains one site's replacement model, in one round."""

    architecture: Architecture
    generator: RowGenerator
    steps: int
    rate: float
    decay: float
    random: np.random.Generator
    offsets: np.ndarray | float  # of the logits, as the site itself would apply them

    def absence(self, sent: np.ndarray, update: np.ndarray, digests: Digests) -> Absence:
        """Compare a site's last update with what its digests make of the same general model."""
        imitations = [self._train(sent, digests, sent + update) for _ in range(2)]
        return Absence(sent + update, CORRECTION * (update - np.mean(imitations, axis=0)))

    def update(self, weights: np.ndarray, digests: Digests, absence: Absence) -> np.ndarray:
        """The replacement model's update to the general model."""
        trust = 1 / (1 + absence.rounds / HALVED_AFTER) if digests.noise else 1.0
        return trust * (self._train(weights, digests, absence.model) + absence.correction)

    def _train(self, weights: np.ndarray, digests: Digests, teacher: np.ndarray) -> np.ndarray:
        """Descend on the absent-site loss."""
        weights = self.architecture.offset(weights, self.offsets)
        count = self.steps * BATCH
        rows, encoded, labels = self.generator.examples(digests, count, self.random)
        if digests.noise:
            taught = self.architecture.output(teacher, rows, encoded) + self.offsets
            numeric = labels.shape[1] == 1
            labels = (
                taught if numeric else labels + TAUGHT * (to_scores(taught, "softmax") - labels)
            )
        examples = Examples(rows, encoded, labels)
        return self.architecture.descend(weights, examples, self.rate, self.decay) - weights
