"""The methods paragraph of a fit, and the works that it cites.

A name in braces is a key of ``references.json``, which the manual's bibliography also reads.
"""

from __future__ import annotations

import json
from importlib import resources
from typing import Any, NamedTuple

from robreg.base.summary import row_counts, shown_options
from robreg.exceptions import DataError, ResamplingError

_OWN = "robreg's own procedure, which has not been published as a whole"
_DEFAULT = (
    f"The rows were weighted by {_OWN}. It screens the predictors for extreme values and for "
    "clusters (after {pena2001}), minimises Tukey's bisquare loss from resistant starts "
    "(as in {yohai1987}) with a design-adaptive scale (after {koller2011}), standardises the "
    "residuals if a test finds heteroskedasticity ({glejser1969}; {koenker1981}), and readmits "
    "the screened rows whose responses agree with the fit."
)
_STARTS = "The starting values are robreg's own."
_TIED = _STARTS + " So is the treatment of any predictors that are mostly one value."
_ROBPCA = "ROBPCA as published ({hubert2005}). The cutoffs that flag outliers are robreg's own."

# What follows "We used", for each value of ``results.estimator``. First the published estimators.
_PUBLISHED = {
    "SIR": "sliced inverse regression ({li1991}), which is not robust.",
    "SIMPLS": "partial least squares by SIMPLS ({dejong1993}), which is not robust.",
    "least squares": "least squares, which is not robust.",
    "reweighted MCD": (
        "the reweighted minimum covariance determinant estimator ({rousseeuw1999}). The search's "
        "starts and exchange steps, the small-sample factors and the cutoff are robreg's own."
    ),
    "published ROBPCA": _ROBPCA,
    "ROBPCA with cell cleaning": _ROBPCA,
    "published RSIMPLS": "RSIMPLS as published ({vandenbranden}; {hubert2003}).",
    "published tau-SIR": (
        "the τ-estimator of sliced inverse regression as published ({li1991}; {yohaiszretter}). "
        + _TIED
    ),
    "published tau regression": "τ regression as published ({garciaben2006}). " + _STARTS,
    "published MCD regression": "MCD regression as published ({rousseeuw2004}). " + _TIED,
}
_UNPUBLISHED = {
    "MM-type regression": "an MM-type regression. " + _DEFAULT,
    "reweighted MM-type regression": (
        "least squares on the rows that lie close to an MM-type regression. " + _DEFAULT
    ),
    "linear probability model": (
        "a linear probability model, fitted by least squares. A rule of robreg's own screened "
        "the predictors for extreme values, and no row lost weight for its residual."
    ),
    "robust multi-index model": (
        "a multi-index model ({li1991}), whose directions were fitted together with a penalised "
        "spline link, and not by slicing. " + _DEFAULT
    ),
    "SIR on the rows kept": (
        "sliced inverse regression ({li1991}) on the rows that a robust multi-index model kept. "
        + _DEFAULT
    ),
    "SIR of classes": (
        "weighted sliced inverse regression ({li1991}), with the classes as slices. The rows "
        f"were weighted by {_OWN}. It screens the predictors within classes, and checks each "
        "label with a linear discriminant."
    ),
    "SIMPLS on the rows kept": (
        "partial least squares by SIMPLS ({dejong1993}) on selected rows, which is not the "
        f"published RSIMPLS. The rows were selected by {_OWN}. It takes each response to be "
        "either sound or wrong, given its out-of-sample prediction by ridge regression, and "
        "maximises the likelihood of that division by classification EM ({celeux1992})."
    ),
}
# The summary's labels, in the words of a sentence.
_SIZES = {
    "Support (h)": "size of the subset",
    "Slices": "number of slices",
    "Basis functions": "number of basis functions",
    "Components (K)": "number of components",
    "Rank (K)": "rank",
}
_COUNTS = {
    "No weight": "Of these, {} had no weight.",
    "Only flagged": "Another {} had weight, but were flagged as outliers.",
    "Flagged": "Of these, {} were flagged as outliers.",
    "Cells replaced": "A procedure of robreg's own first replaced {} of the cells as spikes.",
    "Cells filled": "A procedure of robreg's own first imputed {} of the cells.",
}
_INTERVALS = {"normal": "based on Student's t", "percentile": "percentile ones", "bca": "BCa ones"}
_LATEX = str.maketrans({"&": r"\&", "í": r"{\'i}", "ó": r"{\'o}", "ñ": r"{\~n}", "τ": r"$\tau$"})


class Reference(NamedTuple):
    """An article or, without a `volume`, another work. `authors` are parted by semicolons."""

    authors: str
    title: str
    source: str
    year: int | None = None
    volume: int | None = None
    pages: str = ""

    @property
    def label(self) -> str:
        """The form within a sentence's brackets, such as "Li, 1991"."""
        surnames = [author.partition(",")[0] for author in self.authors.split("; ")]
        return f"{_joined(surnames)}, {self.year or 'n.d.'}"

    def as_text(self) -> str:
        """Return the entry of a reference list."""
        place = f"{self.source}, {self.volume}, {self.pages}" if self.volume else self.source
        authors = _joined(self.authors.split("; "))
        return f"{authors} ({self.year or 'n.d.'}). {self.title}. {place}."

    def as_bibtex(self, key: str) -> str:
        """Return the BibTeX entry, in ASCII."""
        fields = {
            "author": self.authors.replace(";", " and"),
            "title": f"{{{self.title}}}",  # the inner braces keep its capitals
            "journal" if self.volume else "howpublished": self.source,
            "year": self.year,
            "volume": self.volume,
            "pages": self.pages.replace("-", "--"),
        }
        lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items() if value)
        return f"@{'article' if self.volume else 'misc'}{{{key},\n{lines}}}".translate(_LATEX)


def _joined(names: list[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def references() -> dict[str, Reference]:
    """Return the works that robreg cites, by key."""
    listed = resources.files(__package__).joinpath("references.json").read_text("utf-8")
    return {key: Reference(**fields) for key, fields in json.loads(listed).items()}


def citation(results: Any, bibtex: bool) -> str:
    """Return the paragraph with its list of references, or else their BibTeX entries."""
    plan = results._plan
    release = "an earlier release of robreg" if plan.older else f"robreg {plan.release}"
    sentences = [
        f"We used {_estimator(results)}",
        *_settings(results),
        *_counts(results),
        *_errors(results),
        f"The fit was made with {release}, a Python library.",
    ]
    text = " ".join(sentences)
    cited = {key: it for key, it in references().items() if f"{{{key}}}" in text}
    if bibtex:
        software = f"@misc{{robreg,\n  key = {{robreg}},\n  title = {{{{{release}}}}},\n}}"
        return "\n\n".join([*(it.as_bibtex(key) for key, it in cited.items()), software])
    for key, reference in cited.items():
        text = text.replace(f"{{{key}}}", reference.label)
    return "\n\n".join([text, *(it.as_text() for it in cited.values())])


def _estimator(results: Any) -> str:
    name = results.estimator
    if name in _PUBLISHED:
        return _PUBLISHED[name]
    if results._plan.older:
        return (
            f"robreg's {results._needs.name} as an earlier release defined it. That procedure "
            "was robreg's own, and differs from both the published estimator and today's default."
        )
    return _UNPUBLISHED["SIR of classes" if getattr(results._fit, "discriminant", None) else name]


def _settings(results: Any) -> list[str]:
    sample = results._sample
    facts = dict(results._facts())
    sentences = []
    if options := shown_options(results):
        listed = ", ".join(f"{name}={value!r}" for name, value in options.items())
        sentences.append(f"The settings were {listed}.")
    for label, subject in _SIZES.items():
        if label in facts:
            sentences.append(
                f"The {subject} was {facts[label]}.".replace("given", "set in advance")
            )
    if results._needs.name == "TauSIR" and results._memo.choice is not None:
        sentences.append("That test is robreg's own.")
    if sample.endog.keeps_gaps:
        counts = ", ".join(str(fit.n_components) for fit in results._fit.fits)
        chosen = results._options.n_components is None
        sentences.append(
            f"Each response was fitted to the rows that have it, with {counts} components, "
            f"{'chosen by cross-validation' if chosen else 'set in advance'}."
        )
    if sample.classes is not None and "SIMPLS" in results._needs.name:
        sentences.append("The classes were coded as dummies, and told apart by a discriminant.")
    if effects := ", ".join(effect.name for effect in sample.exog.effects):
        sentences.append(f"Fixed effects were absorbed for: {effects}.")
    if sample.weighted:
        sentences.append("Sampling weights were applied.")
    return sentences


def _counts(results: Any) -> list[str]:
    sample, memo = results._sample, results._memo
    sentences = [f"The fit had {sample.nobs} rows."]
    sentences += [_COUNTS[it].format(count) for it, count in row_counts(results) if it in _COUNTS]
    left_out = {
        "for missing values": sample.dropped,
        "as singletons": sample.singletons,
        "for a sampling weight of 0": sample.zero_weight,
    }
    reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.items() if count)
    if reasons:
        sentences.append(f"Other rows were dropped beforehand: {reasons}.")
    if exempt := memo.n_exempt if memo.keep is None else memo.keep.sum():
        sentences.append(f"We exempted {exempt} of the rows from downweighting.")
    return sentences


def _errors(results: Any) -> list[str]:
    if not results._estimate.size:
        return []
    try:
        draws, plan = results._draws, results._plan
    except (DataError, ResamplingError):  # the refits failed, or the rows went before they ran
        return ["No standard errors were found."]
    intervals = f"Intervals are {_INTERVALS[plan.interval]}."
    if plan.older and not draws.refits:
        stored = f"{draws.scheme} with {draws.reps} draws, which held the rows and K fixed"
        return [f"Standard errors come from that release's {stored}.", intervals]
    if plan.sandwich:
        source = f"the {plan.sandwich} sandwich estimator ({{mackinnon1985}})"
    else:
        works = ["{mammen1993}"]
        if " x " in draws.scheme:
            works.append("{cameron2011}")
        if "Driscoll" in draws.scheme:
            works.append("{driscoll1998}")
        source = f"the {draws.scheme} with {draws.reps} draws of multipliers ({'; '.join(works)})"
    sentences = [f"Standard errors come from the influence function, by {source}."]
    if draws.refits:
        sentences.append(
            f"They also include the further variation in {draws.refits - draws.failed} refits to "
            "subsets of the rows, as in the delete-d jackknife ({shao1989}); that combination is "
            "robreg's own."
        )
    elif results._robust:
        sentences.append("They take the choice of rows as given.")
    if results._needs.name in ("SIR", "TauSIR", "ROBPCA"):
        sentences.append("They are conditional on the number of components.")
    if plan.older:
        sentences.append("The refits used today's estimator, so they include its gap to this fit.")
    return [*sentences, intervals]
