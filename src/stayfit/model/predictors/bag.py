"""A bag of models and its ancestors, summed on the raw scale. Made of trees, it is one forest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from stayfit.model.forest import Forest, add_forests
from stayfit.model.predictors import Predictor
from stayfit.model.predictors.learned import LearnedMean
from stayfit.model.predictors.trees import LinkFunction, to_scores
from stayfit.model.provenance import TrainingRows

FOLDS = 5

Member = Forest | LearnedMean


@dataclass(frozen=True, eq=False)
class Generation:
    """What one refresh added. Its output is ``scale`` times its members' mean, plus ``shift``.

    Of several members, member k was trained without fold k. A lone member left no fold out.
    """

    members: tuple[Member, ...]
    share: float = 1.0  # of the bag's output
    scale: float = 1.0
    shift: tuple[float, ...] = (0.0,)  # one number, or one for each class
    saw: tuple[TrainingRows, ...] = ()  # rows that every member may have seen, whatever their fold

    @property
    def leaves(self) -> int:
        return sum(member.leaves for member in self.members if isinstance(member, Forest))

    def raw(self, features: np.ndarray) -> np.ndarray:
        """Rows by outputs."""
        mean = np.mean([member.raw(features) for member in self.members], axis=0)
        return self.scale * mean + np.array(self.shift)


@dataclass(frozen=True, eq=False)
class Bag(Predictor):
    """Generations, the newest first, whose shares add up to 1."""

    kind: ClassVar[str] = "bag"
    generations: tuple[Generation, ...]
    link: LinkFunction

    @property
    def leaves(self) -> int:
        return sum(generation.leaves for generation in self.generations)

    @cached_property
    def forest(self) -> Forest | None:
        """The whole bag as one forest. None if it holds another library's learner."""
        forests = []
        factors = []
        shift = np.zeros(1)
        for generation in self.generations:
            for member in generation.members:
                if not isinstance(member, Forest):
                    return None
                forests.append(member)
                factors.append(generation.share * generation.scale / len(generation.members))
            shift = shift + generation.share * np.array(generation.shift)
        total = add_forests(forests, factors)
        return replace(total, offset=total.offset + shift)

    def fold(self, fold: int) -> Bag:
        """The bag of those members that left this fold out, and of all that left none out."""
        kept = [replace(g, members=(g.members[fold % len(g.members)],)) for g in self.generations]
        return Bag(tuple(kept), self.link)

    def raw(self, features: np.ndarray) -> np.ndarray:
        """Rows by outputs."""
        if self.forest is not None:
            return self.forest.raw(features)
        return np.sum([each.share * each.raw(features) for each in self.generations], axis=0)

    def raw_out_of_fold(self, features: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """``raw``, with each row scored by the members that left its fold out."""
        parts = [self.fold(fold).raw(features[folds == fold]) for fold in range(FOLDS)]
        raw = np.empty((len(features), parts[0].shape[1]))
        raw[np.argsort(folds, kind="stable")] = np.concatenate(parts)
        return raw

    def predict(self, features: np.ndarray) -> np.ndarray:
        return raw_to_scores(self.raw(features), self.link)

    def aligned(self, scale: float, shift: np.ndarray) -> Bag:
        """The bag whose raw output is ``scale`` times this one's, plus ``shift``."""
        generations = [
            replace(
                each,
                scale=each.scale * scale,
                shift=tuple((np.array(each.shift) * scale + shift).tolist()),
            )
            for each in self.generations
        ]
        return Bag(tuple(generations), self.link)

    def of(self, generations: Sequence[Generation]) -> Bag:
        """A bag of these generations, whose shares keep their proportions."""
        total = sum(each.share for each in generations)
        return Bag(tuple(replace(g, share=g.share / total) for g in generations), self.link)

    def check(self, features: int) -> None:
        if any(len(each.members) not in (1, FOLDS) for each in self.generations):
            raise ValueError("a generation does not have a member for each fold")
        if self.forest is None or self.forest.traversal.width > features:
            raise ValueError("the trees read a feature that the schema lacks")

    def __getstate__(self) -> dict[str, Any]:
        return {"generations": self.generations, "link": self.link}


def raw_to_scores(raw: np.ndarray, link: LinkFunction) -> np.ndarray:
    """Raw output, as rows by outputs, in the shape of scores."""
    return to_scores(raw if link == "softmax" else raw[:, 0], link)
