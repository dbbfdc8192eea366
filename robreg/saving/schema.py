"""What is stored of each record, and how records become plain state and come back."""

from dataclasses import dataclass, field, replace
from typing import Any

from robreg.core.columns import Columns
from robreg.core.geometry import Equations
from robreg.core.records import ExactFit, Screening
from robreg.covariance.mcd import MCDFit
from robreg.data.design import Block, Design, Effect, NotEstimable
from robreg.data.sample import Sample
from robreg.data.variables import Expression, Variable
from robreg.inference.intervals import Draws
from robreg.inference.plan import Memo, Plan
from robreg.inference.rank import DimensionTest
from robreg.pca.robpca import PCAFit
from robreg.pls.classes import ClassFit
from robreg.pls.diagnostics import Limits
from robreg.pls.simpls import Gauge, PLSFit, SeparateFits
from robreg.regression.fitting import Absorbed, RegressionFit
from robreg.regression.identification import Relations
from robreg.robust.cells import Cleaner
from robreg.robust.irls import VarianceFunction
from robreg.robust.screening import Fences
from robreg.saving import values
from robreg.saving.older_formats import LogLinearSizes
from robreg.sir.classical import Regressors, SIRFit
from robreg.sir.diagnostics import DiscriminantFit, ForwardFit, Metric, ResponseRange, TauModel
from robreg.sir.forward import IndexModel
from robreg.sir.link import Link


@dataclass(frozen=True)
class Record:
    """What is stored of a dataclass. Its state is a dict by stored name, or None for None.

    Attributes
    ----------
    cls : type
    plain : str
        The stored names of the fields that hold no records, with spaces between them.
    nested : dict of Record or Each
        The stored names of the fields that do.
    renamed : dict of str
        From a stored name to the field's name, where they differ.
    added : dict
        From a stored name to the plain state that it has in files which lack it.
    unsaved : str
        The fields that are not stored, and so take their defaults on loading.
    """

    cls: type
    plain: str
    nested: dict[str, Any] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)
    added: dict[str, Any] = field(default_factory=dict)
    unsaved: str = ""

    @property
    def fields(self) -> dict[str, str]:
        """From each stored name to the name of its field."""
        stored = [*self.plain.split(), *self.nested, *self.added]
        return {name: self.renamed.get(name, name) for name in stored}

    def encode(self, record: Any) -> Any:
        """Return the state of a record."""
        if record is None:
            return None
        return {
            name: self.nested.get(name, values).encode(getattr(record, attribute))
            for name, attribute in self.fields.items()
        }

    def decode(self, state: Any) -> Any:
        """Return the record that has this state."""
        if state is None:
            return None
        state, fields = {**self.added, **state}, self.fields
        if odd := sorted(state.keys() ^ fields.keys()):
            raise ValueError(f"the file and the schema of {self.cls.__name__} differ in {odd}")
        found = {fields[name]: self.nested.get(name, values).decode(state[name]) for name in state}
        return self.cls(**found)


@dataclass(frozen=True)
class Each:
    """A tuple, list or dict of records. Its state is the same kind of collection."""

    record: Record

    def encode(self, records: Any) -> object:
        """Return the state of the records."""
        state = _map(self.record.encode, records)
        return values.mapping(list(state.items())) if isinstance(state, dict) else state

    def decode(self, state: Any) -> Any:
        """Return the records that have this state."""
        if isinstance(state, dict) and "$dict" in state:
            state = dict(state["$dict"])
        return _map(self.record.decode, state)


@dataclass(frozen=True)
class Either:
    """The `usual` record, or one of some `others`, each under a stored name that it alone has."""

    usual: Record
    others: dict[str, Record]

    def encode(self, record: Any) -> Any:
        """Return the state of a record of any of the kinds."""
        kinds = (it for it in self.others.values() if isinstance(record, it.cls))
        return next(kinds, self.usual).encode(record)

    def decode(self, state: Any) -> Any:
        """Return the record that has this state."""
        kinds = (it for name, it in self.others.items() if name in (state or ()))
        return next(kinds, self.usual).decode(state)


def _map(function: Any, items: Any) -> Any:
    if isinstance(items, dict):
        return {key: function(item) for key, item in items.items()}
    return None if items is None else type(items)(map(function, items))


# The rows, and the recipe that turns new data into columns
EXPRESSION = Record(
    Expression, "text inputs context state rowwise", added={"integers": (), "time_step": None}
)
VARIABLE = Record(
    Variable,
    "levels",
    {"expression": EXPRESSION},
    added={"fields": (), "values": None, "inputs": None},
    unsaved="marked",
)
BLOCK = Record(Block, "term start width codings")
EFFECT = Record(Effect, "cells", {"variables": Each(VARIABLE)})
RELATIONS = Record(Relations, "positions center normals offsets tolerance", added={"effects": ()})
NOT_ESTIMABLE = Record(NotEstimable, "all_labels", {"relations": RELATIONS})
DESIGN = Record(
    Design,
    "width prefix labels inputs by_name",
    {
        "variables": Each(VARIABLE),
        "blocks": Each(BLOCK),
        "not_estimable": NOT_ESTIMABLE,
        "effects": Each(EFFECT),
    },
    added={"not_estimable": None, "effects": (), "null_effects": (), "keeps_gaps": False},
)
SAMPLE = Record(
    Sample,
    "x y nobs dropped labelled formula kept index table",
    {"exog": DESIGN, "endog": DESIGN},
    added={
        "zero_weight": 0,
        "singletons": 0,
        "intercept": True,
        "weighted": False,
        "sample_weight": None,
        "effect_codes": None,
    },
)

# What the families share
COLUMNS = Record(Columns, "center scale constant tied discrete dependent")
EQUATIONS = Record(Equations, "variables equations tolerance")
EXACT_FIT = Record(ExactFit, "normals offsets rows")
SCREENING = Record(Screening, "cutoffs decisive diagnostics weights", added={"reasons": None})
VARIANCE = Either(
    Record(VarianceFunction, "index bounds quadratic"),
    {"effects": Record(LogLinearSizes, "effects largest of_fitted")},
)
CLEANER = Record(Cleaner, "center scale curve limits vectors ridge n_replaced n_filled")

# SIR and TauSIR
LINK = Record(Link, "linear knots radial categorical", added={"frame": None, "bounds": None})
REGRESSORS = Record(Regressors, "edges independent", {"columns": COLUMNS})
METRIC = Record(Metric, "transform first count rank tails")
RESPONSE_RANGE = Record(ResponseRange, "median below above")
TAU_MODEL = Record(
    TauModel,
    "efficiency breakdown screen screened active least",
    {"columns": COLUMNS, "metric": METRIC, "response_range": RESPONSE_RANGE},
)
INDEX_MODEL = Record(IndexModel, "center whitening axes coefficients penalty")
FORWARD = Record(
    ForwardFit,
    "whitening scale df bounds spread_index efficiency breakdown refined allowed",
    {"columns": COLUMNS, "model": INDEX_MODEL, "spread": VARIANCE},
    renamed={"spread": "variance", "allowed": "admitted", "spread_index": "variance_index"},
)
DISCRIMINANT = Record(DiscriminantFit, "whitening scores labels", {"columns": COLUMNS})
SIR_FIT = Record(
    SIRFit,
    "n_components directions center scale eigenvalues scatter slice_means slices llf n_parameters",
    {
        "regressors": REGRESSORS,
        "screening": SCREENING,
        "exact_fit": EXACT_FIT,
        "robust": TAU_MODEL,
        "forward": FORWARD,
        "discriminant": DISCRIMINANT,
    },
    added={"forward": None, "discriminant": None},
)

# The plan for resampling, and what has been computed since the fit
PLAN = Record(
    Plan,
    "seed groups clustered block_length reps interval",
    added={"crossed": None, "refits": None, "sandwich": None, "older": False, "release": "0.5.0"},
)
DIMENSION_TEST = Record(DimensionTest, "method hypothesis columns n_components alpha failed")
DRAWS = Record(
    Draws,
    "center deviations influence basis df scheme failed",
    added={"refits": 0, "rests_on_refits": False, "multipliers": None, "refit_vectors": None},
)
GAUGE = Record(Gauge, "center rotations loadings factor residual_transform bounded bounds")
LIMITS = Record(Limits, "score_reach new_row_limit", {"gauge": GAUGE, "screening": SCREENING})
MEMO = Record(
    Memo,
    "noise rsquared n_outliers n_exact basis",
    {
        "choice": DIMENSION_TEST,
        "dimension": DIMENSION_TEST,
        "draws": DRAWS,
        "link": LINK,
        "limits": LIMITS,
    },
    added=dict.fromkeys(
        [
            "row_counts",
            "older_estimator",
            "fixed_choices_cv",
            "excluded",
            "validation",
            "keep",
            "n_vouched",
            "axes",
            "fit_variance",
            "rsquared_within",
            "losses",
            "instability",
            "limits",
            "kinds",
        ]
    ),
    renamed={"n_vouched": "n_exempt"},
    unsaved="refits",
)

# MCD
MCD_FIT = Record(
    MCDFit,
    "location scatter raw_location raw_scatter raw_support h log_det transform",
    {"exact_fit": EXACT_FIT, "screening": SCREENING, "columns": COLUMNS, "planes": EQUATIONS},
)

# ROBPCA
PCA_FIT = Record(
    PCAFit,
    "location scale loadings eigenvalues choice h axis_rows scatter_rows",
    {"exact_fit": EXACT_FIT, "screening": SCREENING, "cleaner": CLEANER},
    added={"cleaner": None},
)

# SIMPLS and RSIMPLS
JOINT_FIT = Record(
    PLSFit,
    "coef intercept residual_cov center scale x_weights loadings y_loadings vip "
    "explained_variance score_reach published",
    {
        "screening": SCREENING,
        "gauge": GAUGE,
        "exact_fit": EXACT_FIT,
        "cleaner": CLEANER,
    },
    added={"y_scale": None, "cleaner": None},
)
SEPARATE_FITS = Record(
    SeparateFits,
    "counts",
    {
        "fits": Each(JOINT_FIT),
        "choices": Each(DIMENSION_TEST),
        "screening": SCREENING,
        "cleaner": CLEANER,
    },
)
CLASS_FIT = replace(
    JOINT_FIT, cls=ClassFit, plain=f"{JOINT_FIT.plain} class_logs log_sizes sharpness"
)
PLS_FIT = Either(JOINT_FIT, {"fits": SEPARATE_FITS, "class_logs": CLASS_FIT})

# MCDRegression and TauRegression
FENCES = Record(Fences, "center below above blur", renamed={"blur": "jitter"})
ABSORBED = Record(Absorbed, "edges offsets variances count", {"overall": COLUMNS})
REGRESSION_FIT = Record(
    RegressionFit,
    "coef intercept residual_cov rank effects residual_transform leverage_transform",
    {
        "exact_fit": EXACT_FIT,
        "screening": SCREENING,
        "columns": COLUMNS,
        "planes": EQUATIONS,
        "fences": FENCES,
        "spread": VARIANCE,
        "absorbed": ABSORBED,
    },
    renamed={"spread": "variance", "agreement": "bisquare"},
    added=dict.fromkeys(["fences", "spread", "absorbed", "mass", "agreement"]),
)

FITS: dict[str, Record | Either] = {
    "SIR": SIR_FIT,
    "TauSIR": SIR_FIT,
    "SIMPLS": PLS_FIT,
    "RSIMPLS": PLS_FIT,
    "MCD": MCD_FIT,
    "ROBPCA": PCA_FIT,
    "MCDRegression": REGRESSION_FIT,
    "TauRegression": REGRESSION_FIT,
}
