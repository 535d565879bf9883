"""Reading and writing a forest as LightGBM's model text."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from stayfit.model.blocks import count_within
from stayfit.model.forest import Forest

_CATEGORICAL, _DEFAULT_LEFT = 1, 2  # Bits of LightGBM's decision_type.
_NONE_MISSING, _ZERO_MISSING, _NAN_MISSING = 0, 1, 2  # Its next two bits.


def read_lightgbm(text: str) -> Forest | None:
    """Parse LightGBM's model text. None if the leaves are linear, and so not constants."""
    head, *blocks = text[: text.index("end of trees")].split("\nTree=")
    trees = [_fields(block) for block in blocks]
    if any(tree.get("is_linear") == "1" for tree in trees):
        return None
    n_outputs = int(_fields(head)["num_tree_per_iteration"])
    leaves = _numbers(trees, "num_leaves", int)
    values = _numbers(trees, "leaf_value", float)
    # These counts size the arrays, so they must be borne out by what the text holds.
    if (leaves < 1).any() or sum(leaves.tolist()) != len(values) or len(leaves) != len(trees):
        raise ValueError("a tree does not have the leaves that it counts")
    if not 0 < n_outputs <= max(len(trees), 1):
        raise ValueError("the trees are fewer than their outputs")
    # A tree's nodes are its inner nodes and then its leaves.
    sizes = 2 * leaves - 1
    roots = np.cumsum(sizes) - sizes
    first, first_leaf = np.repeat(roots, sizes), np.repeat(roots + leaves - 1, sizes)
    inner = np.arange(sizes.sum()) < first_leaf

    def per_node(key: str, kind: type = int) -> np.ndarray:
        values = np.zeros(len(inner), kind)
        values[inner] = _numbers(trees, key, kind)
        return values

    def children(key: str) -> np.ndarray:
        child = per_node(key)
        return np.where(inner, np.where(child < 0, first_leaf + ~child, first + child), -1)

    cover = per_node("internal_count")
    value = np.zeros((len(inner), 1))
    cover[~inner] = _numbers(trees, "leaf_count", int)
    value[~inner, 0] = values
    if "\naverage_output" in head:
        value /= len(trees) // n_outputs
    decision, threshold = per_node("decision_type"), per_node("threshold", float)
    categorical = (decision & _CATEGORICAL) > 0
    missing = decision >> 2 & 3
    # A node that met no missing value in training reads one as zero.
    missing_left = np.where(missing == _NONE_MISSING, threshold >= 0, decision & _DEFAULT_LEFT > 0)
    return Forest(
        roots=roots,
        outputs=np.arange(len(trees)) % n_outputs,
        left=children("left_child"),
        right=children("right_child"),
        feature=per_node("split_feature"),
        threshold=threshold,
        missing_left=missing_left & ~categorical,
        cover=cover.astype(float),
        value=value,
        offset=np.zeros(n_outputs),
        levels=_levels(trees, np.flatnonzero(categorical)),
        zero_missing=(missing == _ZERO_MISSING) & ~categorical,
    )


def write_lightgbm(
    forest: Forest, width: int, *, names: Sequence[str] = (), objective: str | None = None
) -> str:
    """The text of trees with one number a leaf. Without an ``objective`` it gives the raw output.

    A missing value must go right at a categorical node, as it does in LightGBM.
    """
    head = {
        "version": "v4",
        "num_class": forest.width,
        "num_tree_per_iteration": forest.width,
        "label_index": 0,
        "max_feature_idx": width - 1,
        **({"objective": objective} if objective else {}),
        "feature_names": names or [f"Column_{j}" for j in range(width)],
        "feature_infos": ["none"] * width,
    }
    lines = (f"{key}={' '.join(map(str, np.ravel(value)))}" for key, value in head.items())
    trees = _in_turns(_tree_fields(forest), forest).with_row_index("Tree")
    fields = (pl.format(f"{key}={{}}", pl.col(key)) for key in trees.columns)
    blocks = trees.select(pl.concat_str(fields, separator="\n")).to_series()
    return "\n\n".join(["\n".join(["tree", *lines]), *blocks, "end of trees\n"])


def _tree_fields(forest: Forest) -> pl.DataFrame:
    """A row for each tree, with each of LightGBM's fields as text."""
    count = len(forest.roots)
    tree = np.repeat(np.arange(count), forest.ends - forest.roots)
    inner, leaves = np.flatnonzero(forest.left >= 0), np.flatnonzero(forest.left < 0)
    with_levels = np.array(sorted(forest.levels), int)

    def joined(values: np.ndarray, trees: np.ndarray) -> pl.Series:
        """The values of each tree, with spaces between them."""
        cells = pl.DataFrame({"tree": trees, "text": pl.Series(values).cast(pl.String)})
        own = cells.group_by("tree").agg(pl.col("text").str.join(" "))
        return pl.repeat("", count, eager=True).scatter(own["tree"], own["text"])

    # Within a tree, inner nodes are numbered up from 0, and leaves down from -1.
    number = np.empty(len(tree), int)
    number[inner] = count_within(tree[inner])
    number[leaves] = -1 - count_within(tree[leaves])
    threshold = forest.threshold.astype(float)
    threshold[with_levels] = count_within(tree[with_levels])
    decision = _NAN_MISSING << 2 | np.where(forest.missing_left, _DEFAULT_LEFT, 0)
    decision[with_levels] = _CATEGORICAL
    is_first = np.zeros(count, bool)  # the first tree of each output adds its offset
    is_first[np.unique(forest.outputs, return_index=True)[1]] = True
    value = forest.value[:, 0] + np.where(is_first, forest.offset[forest.outputs], 0)[tree]
    cover = np.ceil(forest.cover).astype(int)
    words, sizes = _bitsets(forest, with_levels)
    owners = np.repeat(tree[with_levels], sizes)
    boundaries = (count_within(owners) + 1)[np.cumsum(sizes) - 1]
    return pl.DataFrame(
        {
            "num_leaves": np.bincount(tree[leaves], minlength=count),
            "num_cat": np.bincount(tree[with_levels], minlength=count),
            "split_feature": joined(forest.feature[inner], tree[inner]),
            "threshold": joined(threshold[inner], tree[inner]),
            "decision_type": joined(decision[inner], tree[inner]),
            "left_child": joined(number[forest.left[inner]], tree[inner]),
            "right_child": joined(number[forest.right[inner]], tree[inner]),
            "leaf_value": joined(value[leaves], tree[leaves]),
            "leaf_count": joined(cover[leaves], tree[leaves]),
            "internal_count": joined(cover[inner], tree[inner]),
            "cat_boundaries": ("0 " + joined(boundaries, tree[with_levels])).str.strip_chars(),
            "cat_threshold": joined(words, owners),
        }
    )


def _in_turns(trees: pl.DataFrame, forest: Forest) -> pl.DataFrame:
    """LightGBM's trees take the outputs in turn, so an output that has fewer gets empty ones."""
    order = np.argsort(forest.outputs, kind="stable")
    turns = count_within(forest.outputs[order])
    # Each output has its own empty tree, which holds the offset if no real one does.
    offsets = np.where(np.isin(np.arange(forest.width), forest.outputs), 0.0, forest.offset)
    values = pl.Series("leaf_value", np.append(offsets, 0.0)).cast(pl.String)
    empty = values.to_frame().with_columns(num_leaves=1, num_cat=0, leaf_count=pl.lit("0"))
    places = np.full((turns.max(initial=0) + 1, forest.width), len(trees) + forest.width)
    places[0] = len(trees) + np.arange(forest.width)
    places[turns, forest.outputs[order]] = order
    return pl.concat([trees, empty], how="diagonal_relaxed").fill_null("")[places.ravel()]


def _bitsets(forest: Forest, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The levels of these sorted nodes as bits in 32-bit words, and how many words each has."""
    owners, codes = forest.listed
    place = np.searchsorted(nodes, owners)
    sizes = np.ones(len(nodes), int)
    np.maximum.at(sizes, place, codes // 32 + 1)
    bits = np.zeros(32 * sizes.sum(), bool)
    bits[32 * (np.cumsum(sizes) - sizes)[place] + codes] = True
    return np.packbits(bits, bitorder="little").view("<u4"), sizes


def codes_in(bitset: np.ndarray) -> np.ndarray:
    """The positions of the set bits in an array of 32-bit words."""
    return np.unpackbits(bitset.astype("<u4").view(np.uint8), bitorder="little").nonzero()[0]


def _fields(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.split("\n"))


def _numbers(trees: Sequence[dict[str, str]], key: str, kind: type) -> np.ndarray:
    return np.fromstring(" ".join(tree[key] for tree in trees).strip(), dtype=kind, sep=" ")


def _levels(trees: Sequence[dict[str, str]], nodes: np.ndarray) -> dict[int, np.ndarray]:
    """LightGBM lists a tree's bitsets in the order of its categorical nodes."""
    if not len(nodes):
        return {}
    trees = [tree for tree in trees if tree["num_cat"] != "0"]
    words = np.diff(_numbers(trees, "cat_boundaries", int))
    ends = 32 * np.cumsum(words[words > 0])  # The step from one tree to the next is negative.
    starts = np.append(0, ends[:-1])
    bits = codes_in(_numbers(trees, "cat_threshold", int))
    cuts = np.searchsorted(bits, np.append(0, ends))
    codes = bits - np.repeat(starts, np.diff(cuts))
    return {int(node): codes[a:b] for node, a, b in zip(nodes, cuts[:-1], cuts[1:], strict=True)}
