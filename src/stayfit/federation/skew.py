"""How sites differ, as far as their digests show, and what training does about it."""

from collections.abc import Sequence

import numpy as np

from stayfit.federation.declaration import Declaration
from stayfit.federation.digests import Digests

# A class's logit is adjusted at a site where it is this many times rarer than over all sites. A
# milder difference may come from the site's columns, and the model should then learn it.
RARER = 3.0
LOWEST_OFFSET = -9.0
# An absent site begins to be replaced at the first figure, and is wholly so at the second: for
# the total variation between its classes and the present sites', and for a mean, in scales.
CLASS_SKEW, MEAN_SKEW = (0.15, 0.4), (1.5, 2.5)


def class_counts(digests: Digests, declaration: Declaration) -> np.ndarray:
    """A site's rows in each class, or in each range of a numeric target."""
    if declaration.classes:
        return digests.counts.astype(float) @ digests.labels
    return np.bincount(digests.groups, digests.counts, declaration.groups)


def logit_offsets(own: np.ndarray, overall: np.ndarray) -> np.ndarray:
    """What a site adds to the logits as it trains, from its own counts of classes and everyone's.

    The offsets account for the classes that it lacks, so it does not teach the model to forget
    them. This is logit adjustment (Menon and others, 2021), for large differences only.
    """
    ratios = own / own.sum() / np.maximum(overall / overall.sum(), 1e-12)
    offsets = np.log((RARER * ratios).clip(np.exp(LOWEST_OFFSET), 1))
    return np.where(overall > 0, offsets, 0).astype(np.float32)


def novelty(absent: Digests, present: Sequence[Digests], declaration: Declaration) -> float:
    """From 0 to 1: how much an absent site holds that the present ones do not.

    Where it is like them, their real rows serve better than its digests would.
    """
    if not present:
        return 1.0
    own = class_counts(absent, declaration)
    others = np.sum([class_counts(digests, declaration) for digests in present], axis=0)
    skew = np.abs(own / own.sum() - others / others.sum()).sum() / 2
    (mean, noise), (their_mean, their_noise) = _mean([absent]), _mean(present)
    shift = np.abs(mean - their_mean).max() - 3 * np.hypot(noise, their_noise)
    return float(max(np.interp(skew, CLASS_SKEW, (0, 1)), np.interp(shift, MEAN_SKEW, (0, 1))))


def _mean(sites: Sequence[Digests]) -> tuple[np.ndarray, float]:
    """The mean encoded row of some sites, and the σ of the privacy noise in it."""
    rows = sum(float(digests.counts.sum()) for digests in sites)
    total = np.sum([digests.counts @ digests.encoded for digests in sites], axis=0)
    return total / rows, np.sqrt(sum(len(d) * d.noise**2 for d in sites)) / rows
