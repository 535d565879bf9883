"""The options of a federation, for the function and the commands alike."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from typing_extensions import TypedDict

from stayfit.errors import InputError
from stayfit.options import check_choice, check_number

DigestKind = Literal["private", "plain", "off"]
GuidanceKind = Literal["fixed", "learned"]
Mix = Literal["class", "any"]

MIN_MIXED = 4  # from fewer rows a digest, membership is easy to tell and rows can be recovered
MAX_EPSILON = 100
MAX_STEPS = 10_000
MAX_ROUNDS = 100_000


class TrainingKeywords(TypedDict, total=False, closed=True):
    """The fields of ``Training``, for editors and type checkers."""

    rounds: int
    digests: DigestKind
    epsilon: float
    digest_rows: int | None
    mix: Mix
    guidance: GuidanceKind
    steps: int | None
    learning_rate: float
    seed: int


@dataclass(frozen=True, kw_only=True)
class Training:
    """How the moderator runs the rounds."""

    rounds: Annotated[int, "How many rounds to train."] = 40
    digests: Annotated[DigestKind, "The digests that replace an absent site."] = "private"
    epsilon: Annotated[float, "The privacy budget of a site's private digests."] = 4.0
    digest_rows: Annotated[
        int | None, "The rows in a digest. By default 128 if private and 8 if plain."
    ] = None
    mix: Annotated[Mix, "Mix rows of one class into a plain digest, or of any."] = "class"
    guidance: Annotated[GuidanceKind, "How a digest becomes a synthetic row."] = "fixed"
    steps: Annotated[
        int | None, "A site's gradient steps in a round. By default one pass over a mean site."
    ] = None
    learning_rate: Annotated[float, "The size of a step. AdamW's rate is 0.03 times this."] = 0.1
    seed: Annotated[int, "The seed of the first model and of the moderator's batches."] = 0

    def __post_init__(self) -> None:
        check_number("rounds", self.rounds, 1, MAX_ROUNDS, whole=True)
        check_choice("digests", self.digests, get_args(DigestKind))
        check_epsilon(self.epsilon)
        if self.digest_rows is not None:
            check_number("digest_rows", self.digest_rows, MIN_MIXED, whole=True)
        check_choice("guidance", self.guidance, get_args(GuidanceKind))
        check_choice("mix", self.mix, get_args(Mix))
        if self.mix == "any" and self.digests == "private":
            raise InputError(
                'mix="any" is for plain digests: private ones are made class by class. '
                'Give digests="plain" too, or leave mix out.'
            )
        if self.steps is not None:
            check_number("steps", self.steps, 1, MAX_STEPS, whole=True)
        check_number("learning_rate", self.learning_rate, 1e-6)
        if self.learning_rate > 1:
            raise InputError(f"learning_rate must be at most 1, not {self.learning_rate!r}.")
        check_number("seed", self.seed, 0, whole=True)
        for name, value in vars(self).items():  # NumPy's scalars cannot go into a message
            object.__setattr__(self, name, value.item() if hasattr(value, "item") else value)


def check_epsilon(epsilon: float) -> None:
    """Raise unless a privacy budget is usable."""
    check_number("epsilon", epsilon, 0.001)
    if epsilon > MAX_EPSILON:
        raise InputError(f"epsilon must be at most {MAX_EPSILON}: {epsilon:g} protects nothing.")
