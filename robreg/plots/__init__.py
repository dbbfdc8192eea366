"""The plots behind the ``plot_*`` methods of results.

Each draws on `ax`, or on a new figure, and returns the figure. Results are read through their
public attributes only, and matplotlib is imported on use.
"""

from robreg.plots.components import cross_validation, ladle, permutations, scree
from robreg.plots.predictors import cell_map, coefficients, contributions, loadings, vip
from robreg.plots.rows import distances, link, outlier_map, predictions, scores, validation

__all__ = [
    "cell_map",
    "coefficients",
    "contributions",
    "cross_validation",
    "distances",
    "ladle",
    "link",
    "loadings",
    "outlier_map",
    "permutations",
    "predictions",
    "scores",
    "scree",
    "validation",
    "vip",
]
