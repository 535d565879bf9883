"""Principal components and factors of an explanation."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr

_FACTOR_ROUNDS = 100  # of expectation-maximisation; the loadings have settled long before


@dataclass(frozen=True)
class Components:
    """Loadings (columns × components, the strongest first), and how many to keep."""

    loadings: np.ndarray
    kept: int


def principal_components(values: np.ndarray, coverage: float) -> Components:
    """Eigenvectors of the standardised explanation's covariance, enough to reach `coverage`.

    Standardising makes a column that the model ignores as large as any other, so each is weighted
    by its importance afterwards.
    """
    standardised, importance = _standardise(values)
    weighted = standardised * importance
    eigenvalues, eigenvectors = np.linalg.eigh(weighted.T @ weighted / len(weighted))
    covered = np.cumsum(np.maximum(eigenvalues[::-1], 0))
    kept = int(np.searchsorted(covered, coverage * covered[-1] * (1 - 1e-12))) + 1
    usable = max(int(np.count_nonzero(importance)), 1)
    return Components((importance[:, None] * eigenvectors[:, ::-1])[:, :usable], min(kept, usable))


def common_factors(values: np.ndarray) -> Components:
    """Maximum-likelihood factors of the explanation's correlation matrix.

    A factor is kept for each eigenvalue that stands out from the rest: above their median by more
    than their median absolute deviation. After those come single columns, ordered by how much of
    their effect the common factors miss.
    """
    from sklearn.decomposition import FactorAnalysis
    from sklearn.exceptions import ConvergenceWarning

    standardised, importance = _standardise(values)
    used = importance > 0
    loadings = np.zeros((len(importance), 1))
    if not used.any():
        return Components(loadings, 1)
    standardised = standardised[:, used]
    eigenvalues = np.linalg.eigvalsh(standardised.T @ standardised / len(standardised))
    median = np.median(eigenvalues)
    kept = max(int(np.sum(eigenvalues > median + np.median(np.abs(eigenvalues - median)))), 1)
    analysis = FactorAnalysis(
        kept, svd_method="lapack", max_iter=_FACTOR_ROUNDS, rotation="varimax"
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        analysis.fit(standardised)
    loadings = np.zeros((len(importance), kept))
    loadings[used] = importance[used, None] * analysis.components_.T
    specific = np.diag(importance)[:, used][
        :, np.argsort(-analysis.noise_variance_ * importance[used] ** 2)
    ]
    common = loadings[:, np.argsort(-np.linalg.norm(loadings, axis=0))]
    return Components(np.hstack([common, specific]), kept)


def pivot_columns(components: Components) -> list[int]:
    """The real columns, in the order in which they best span the kept components."""
    return qr(components.loadings[:, : components.kept].T, mode="r", pivoting=True)[1].tolist()


def _standardise(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values of mean 0 and spread 1, with classes as further rows, and each column's spread."""
    centred = (values - values.mean(axis=0)).transpose(0, 2, 1).reshape(-1, values.shape[1])
    spread = centred.std(axis=0)
    spread[spread < 1e-12 * spread.max()] = 0
    return centred / np.where(spread > 0, spread, np.inf), spread / (spread.max() or 1.0)
