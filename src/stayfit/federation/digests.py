"""Digests: means of several encoded rows and of their labels, with or without noise."""

import math
from dataclasses import dataclass

import numpy as np

from stayfit.errors import InputError
from stayfit.federation.declaration import Declaration
from stayfit.federation.messages import checked_array
from stayfit.federation.privacy import RandomSource, noise_scales
from stayfit.federation.settings import MIN_MIXED

PRIVATE_ROWS, PLAIN_ROWS = 128, 8
MAX_DIGESTS = 4_096  # about; a larger site mixes more rows into each
SIGNIFICANT = 3.0  # a class whose noisy count is under so many σ is dropped


@dataclass(frozen=True, eq=False)
class Digests:
    """One site's digests. Each array has an entry per digest."""

    encoded: np.ndarray
    labels: np.ndarray
    groups: np.ndarray  # the class, or the range of a numeric target; the main one if mixed
    counts: np.ndarray  # the rows in it; noisy if the digests are
    noise: float  # the σ that was added to each sum; 0 for plain digests
    mixed: bool = False  # whether a digest holds rows of any class

    def __len__(self) -> int:
        return len(self.counts)


def checked_digests(fields: object, declaration: Declaration) -> Digests:
    """Digests from a message, unless they do not suit the schema."""
    if not isinstance(fields, dict) or not isinstance(fields.get("counts"), np.ndarray):
        raise InputError("Its digests are malformed.")
    count, noise = fields["counts"].size, fields.get("noise")
    shapes = {"encoded": (declaration.inputs.width,), "labels": (declaration.outputs,)}
    arrays = [
        checked_array(fields.get(name), (count, *shapes.get(name, ())), f"Its digests' {name}")
        for name in ("encoded", "labels", "groups", "counts")
    ]
    encoded, labels, groups, counts = arrays
    if not (isinstance(noise, float) and 0 <= noise < 1e9):
        raise InputError("Its digests do not state their noise.")
    if not np.isin(groups, range(declaration.groups)).all() or (counts < 1).any():
        raise InputError("Its digests have a class or a count that cannot be.")
    if any(np.abs(array).max(initial=0) > 1e12 for array in arrays):
        raise InputError("Its digests hold values that no rows could give.")
    return Digests(encoded, labels, groups.astype(int), counts, noise, fields.get("mixed") is True)


def plain_digests(
    declaration: Declaration, encoded: np.ndarray, y: np.ndarray, size: int, random: RandomSource
) -> Digests:
    """Mix each row into one digest of about ``size`` rows, with no noise."""
    values, groups = _mixable(declaration, encoded, y)
    size = max(size, len(y) // MAX_DIGESTS)
    shuffled = np.argsort(random.uniform(len(y)))
    mixed, owners, counts = [], [], []
    for group in np.flatnonzero(np.bincount(groups) >= MIN_MIXED):
        members = values[shuffled[groups[shuffled] == group]]
        centre = members.mean(axis=0)
        for bucket in np.array_split(members, max(len(members) // size, 1)):
            # A mean of k rows has 1/√k of their spread, which this restores.
            mixed.append(centre + math.sqrt(len(bucket)) * (bucket.mean(axis=0) - centre))
            owners.append(group)
            counts.append(len(bucket))
    means = np.reshape(mixed, (len(mixed), values.shape[1]))
    return _assemble(declaration, means, np.array(owners, int), np.array(counts), 0.0)


def mixed_digests(
    declaration: Declaration, encoded: np.ndarray, y: np.ndarray, size: int, random: RandomSource
) -> Digests:
    """Plain digests of rows of any class: the mean of the rows, and the mean of their labels."""
    size = max(size, len(y) // MAX_DIGESTS)
    count = max(len(y) // size, 1) if len(y) >= MIN_MIXED else 0
    owners = np.argsort(random.uniform(len(y))) % max(count, 1)
    counts = np.bincount(owners)[:count]

    def means(values: np.ndarray) -> np.ndarray:
        sums = np.zeros((max(count, 1), values.shape[1]))
        np.add.at(sums, owners, values)
        return (sums[:count] / counts[:, None]).astype(np.float32)

    labels = means(declaration.labels(y))
    groups = labels.argmax(axis=1)
    if declaration.ranges:
        centre, scale = declaration.target_scaling
        groups = np.searchsorted(declaration.ranges[1:-1], centre + scale * labels[:, 0], "right")
    return Digests(means(encoded), labels, groups, counts.astype(np.float32), 0.0, mixed=True)


def private_digests(
    declaration: Declaration,
    encoded: np.ndarray,
    y: np.ndarray,
    size: int,
    epsilon: float,
    random: RandomSource,
) -> Digests:
    """Noisy digests. The rows enter only the two noisy releases; all else follows from those."""
    values, groups = _mixable(declaration, encoded, y)
    radius = declaration.inputs.radius
    if declaration.ranges:  # the target's place in its range is one more feature
        radius = math.hypot(radius, 1)
    count_noise, sum_noise = noise_scales(epsilon, radius)

    histogram = np.bincount(groups, minlength=declaration.groups)
    histogram = histogram + count_noise * random.normal(declaration.groups)
    fewest = max(SIGNIFICANT * max(count_noise, sum_noise / radius), MIN_MIXED)
    kept = histogram >= fewest
    size = max(size, histogram[kept].sum() // MAX_DIGESTS)
    buckets = np.where(kept, np.maximum(np.round(histogram / size), 1), 0).astype(int)

    sums = bucket_sums(values, groups, buckets, radius, random.uniform(len(y)))
    sums += sum_noise * random.normal(*sums.shape)

    owners = np.repeat(np.arange(declaration.groups), buckets)
    counts = np.maximum(sums[:, -1] / radius, fewest)
    counts *= histogram[owners] / np.bincount(owners, counts)[owners]  # the more exact of the two
    counts = np.maximum(counts, fewest)
    return _assemble(declaration, sums[:, :-1] / counts[:, None], owners, counts, sum_noise)


def bucket_sums(
    values: np.ndarray, groups: np.ndarray, buckets: np.ndarray, radius: float, draws: np.ndarray
) -> np.ndarray:
    """Each bucket's sum of rows, then ``radius`` times its count.

    Each row draws its bucket alone. Equal chunks of a shuffle would let one row move others.
    """
    values = values * (radius / np.maximum(np.linalg.norm(values, axis=1), radius))[:, None]
    chosen = (np.cumsum(buckets) - buckets)[groups] + (draws * buckets[groups]).astype(int)
    kept = buckets[groups] > 0
    sums = np.zeros((buckets.sum(), values.shape[1] + 1))
    np.add.at(sums[:, :-1], chosen[kept], values[kept])
    sums[:, -1] = radius * np.bincount(chosen[kept], minlength=len(sums))
    return sums


def _mixable(
    declaration: Declaration, encoded: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The values to mix, and each row's group. A number adds its place in its range, −1 to 1."""
    if declaration.classes:
        return encoded.astype(float), y
    edges = np.array(declaration.ranges)
    groups = np.searchsorted(edges[1:-1], y, "right")
    places = 2 * (y - edges[groups]) / np.diff(edges)[groups] - 1
    return np.column_stack([encoded, places.clip(-1, 1)]), groups


def _assemble(
    declaration: Declaration,
    means: np.ndarray,
    groups: np.ndarray,
    counts: np.ndarray,
    noise: float,
) -> Digests:
    y = groups
    if declaration.ranges:
        edges, means, places = np.array(declaration.ranges), means[:, :-1], means[:, -1]
        y = edges[groups] + np.diff(edges)[groups] * (places.clip(-1, 1) + 1) / 2
    labels = declaration.labels(y)
    return Digests(means.astype(np.float32), labels, groups, counts.astype(np.float32), noise)
