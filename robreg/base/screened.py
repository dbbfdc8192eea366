"""What the results of robust fits say about rows, old and new."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from robreg import plots
from robreg.base.labels import Matrix, Vector
from robreg.base.refits import Refit
from robreg.base.results import STEADY, ModelT, Results
from robreg.base.summary import Facts
from robreg.core.records import DISTANCE, KEPT, REASONS, Screening
from robreg.data.design import Design, Rows
from robreg.data.frames import Frame, as_table, check_same_rows, own_index
from robreg.data.sample import Sample
from robreg.exceptions import DataError, ExactFitWarning, listing, warn
from robreg.kernels.jit import Flags, Floats, Ints

_Screened = TypeVar("_Screened", bound="ScreenedResults[Any]")

_MOST_TERMS_SHOWN = 8
_MOST_PLANES_SHOWN = 3
_MOST_GROUPS_SHOWN = 4


@dataclass(frozen=True)
class Hyperplanes:
    """An exact fit: most rows satisfy ``normals @ row == offsets``.

    Attributes
    ----------
    normals : DataFrame or ndarray, (r, columns)
        Of unit length. In a regression the predictors come first, then the responses.
    offsets : ndarray, (r,)
    rows : Series or ndarray of bool, (n,)
        Which rows lie on all the hyperplanes. None after ``remove_data``.
    """

    normals: Matrix
    offsets: Floats
    rows: Vector | None


class ScreenedResults(Results[ModelT]):
    """Results that, if the fit is robust, say which rows are outliers."""

    plot_outlier_map = plots.outlier_map
    plot_distances = plots.distances

    @property
    def _screening(self) -> Screening:
        if not self._robust:
            name = self._needs.name
            twin = "TauSIR" if name == "SIR" else "RSIMPLS"
            raise AttributeError(
                f"{name} is not robust and does not look for outliers. {twin} does."
            )
        return self._fit.screening

    @property
    def _gauged(self) -> Any:
        """The record that measures rows, and has their cutoffs in its ``screening``."""
        _ = self._screening
        return self._fit

    @property
    def _new_row_screening(self) -> Screening:
        return self._gauged.screening

    @property
    def _training(self) -> Screening:
        screening, _ = self._screening, self._rows
        return screening

    @property
    def outliers(self) -> Vector:
        """Whether each row is an outlier, (n,)."""
        return self._by_row(self._training.outliers, "outlier")

    @property
    def n_outliers(self) -> int:
        """The number of outliers."""
        if self._memo.n_outliers is None:
            self._memo.n_outliers = int(self._training.outliers.sum())
        return self._memo.n_outliers

    @property
    def weights(self) -> Vector:
        """Each row's weight in the fit, from 0 to 1, (n,)."""
        return self._by_row(self._training.weights, "weight")

    @property
    def stability(self) -> Vector:
        """For each row, the share of the refits that held it in which it had weight, (n,).

        A value far from both 0 and 1 marks a row whose weight depends on which others are there.
        """
        _ = self._training
        return self._by_row(self._stability(self._refits().succeeded), "stability")

    def _stability(self, refits: list[Refit]) -> Floats:
        held, weighted = np.zeros((2, self.nobs))
        for refit in refits:
            held[refit.rows] += 1
            weighted[refit.rows] += refit.fit.screening.weights > 0
        return weighted / np.where(held > 0, held, np.nan)

    def _instability(self, refits: list[Refit]) -> list[str]:
        notes = super()._instability(refits)
        if self._robust and (count := np.sum(abs(self._stability(refits) - 0.5) <= STEADY - 0.5)):
            notes.append(
                f"Rows that come and go: {count}, with weight in {1 - STEADY:.0%} to {STEADY:.0%} "
                "of their refits. See stability."
            )
        return notes

    @property
    def _reasons(self) -> pd.Categorical:
        screening = self._training
        given = KEPT if screening.reasons is None else screening.reasons
        codes = np.where(given == KEPT, DISTANCE, given)
        codes = np.where(screening.weights > 0, KEPT, codes)
        return pd.Categorical.from_codes(codes, REASONS).remove_categories(REASONS[KEPT])

    @property
    def reasons(self) -> pd.Series:
        """Why each row has no weight, as a categorical label, (n,). Missing if it has weight."""
        return pd.Series(self._reasons, index=self._rows.row_labels, name="reason")

    @property
    def diagnostics(self) -> pd.DataFrame:
        """Each row's distances from the fit: a column for each of the `cutoffs`."""
        distances = self._gauged.screening.diagnostics
        return pd.DataFrame(distances, index=self._rows.row_labels, copy=True)

    @property
    def cutoffs(self) -> dict[str, float]:
        """The limit of each diagnostic, fixed when the model was fitted."""
        return {name: float(limit) for name, limit in self._gauged.screening.cutoffs.items()}

    def diagnose(self, exog: Any, endog: Any = None) -> pd.DataFrame:
        """Judge new rows by the cutoffs of the fit.

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p)
            If it has the response's columns, they are used.
        endog : array_like, (m,) or (m, q), optional
            The responses. Without them, the diagnostics that need them are left out.

        Returns
        -------
        DataFrame
            The columns of `diagnostics`, and ``outlier``. For a row that cannot be judged, as
            when a predictor is missing, the distances are NaN and the verdict is ``pd.NA``.
        """
        screening = self._new_row_screening
        rows = self._sample.exog.read(exog, "the new data")
        responses = self._responses(exog, endog, rows, self._sample.endog)
        if responses is not None and responses.complete is None and rows.complete is None:
            found = self._diagnose(rows, responses.values)
            verdicts = _verdicts(screening, found, len(rows.values))
        else:
            alone = self._diagnose(rows, None)
            found = {name: rows.restore(values) for name, values in alone.items()}
            verdicts = rows.restore(_verdicts(screening, alone, len(rows.values)))
            if responses is not None:
                has_x, has_y = _complete(rows), _complete(responses)
                both = has_x & has_y
                fuller = self._diagnose(_some(rows, has_y[has_x]), responses.values[has_x[has_y]])
                found = {name: found.get(name, np.full(len(both), np.nan)) for name in fuller}
                for name, values in fuller.items():
                    found[name][both] = values
                verdicts[both] = _verdicts(screening, fuller, both.sum())
        for name, values in (self._warnings(found) | {"outlier": verdicts}).items():
            gaps, flags = np.isnan(values), values == 1
            found[name] = pd.arrays.BooleanArray(flags, gaps) if np.count_nonzero(gaps) else flags
        # Making labels anew from text would take a tenth of the time for one row.
        index = pd.RangeIndex(len(flags)) if rows.index is None else rows.index
        table = pd.DataFrame(dict(enumerate(found.values())), index=index, copy=False)
        table.columns = _headings(*found).copy(deep=True)
        return table

    def _warnings(self, found: Mapping[str, Floats]) -> dict[str, Floats]:
        """Return further verdicts on rows with these distances: 1, 0, or NaN if unknown."""
        return {}

    def _diagnose(self, rows: Rows, y: Floats | None) -> dict[str, Floats]:
        """Return the columns of `diagnose`. A NaN distance means that it cannot be told."""
        return dict(self._gauged.diagnose(rows.values, y))

    def _responses(self, exog: Any, endog: Any, rows: Rows, design: Design) -> Rows | None:
        if endog is not None:
            if not design.width:
                raise DataError(f"{self._needs.name} has no response. Leave out endog.")
            if design.transforms and np.ndim(endog) < 2 and not isinstance(endog, Mapping):
                raise DataError(
                    f"The formula transforms the response, so endog could be before or after "
                    f"that. Put the columns {listing(design.sources)} in the new data instead."
                )
            responses = design.read(endog, "endog")
            check_same_rows(("endog", _labels(endog, responses)), ("exog", _labels(exog, rows)))
            return responses
        if rows.index is None or not design.by_name:
            return None
        table = as_table(exog, "the new data")
        if isinstance(table, pd.Series):
            table = table.to_frame().T
        frame = Frame(table, "the new data")
        own = set(map(str, design.sources)) - set(map(str, self._sample.exog.sources))
        # If only some responses are there, reading them says which are not.
        return design.read(table, "the new data") if any(name in frame for name in own) else None

    @property
    def exact_fit(self) -> Hyperplanes | None:
        """The hyperplanes on which most rows lie exactly, or None if there are none."""
        exact = self._fit.exact_fit
        if exact is None:
            return None
        normals = self._label(exact.normals, pd.RangeIndex(len(exact.normals)), self._plane_names)
        rows = None if exact.rows is None else self._by_row(exact.rows, "on_hyperplane")
        return Hyperplanes(normals, exact.offsets.copy(), rows)

    @property
    def _plane_names(self) -> list[str]:
        names = self._sample.exog.names + self._sample.endog.names
        return names[: self._fit.exact_fit.normals.shape[1]]

    def _exact_fit_note(self) -> str:
        exact, names = self._fit.exact_fit, self._plane_names
        if self._memo.n_exact is None:
            self._memo.n_exact = int(exact.rows.sum())
        planes = zip(exact.normals[:_MOST_PLANES_SHOWN], exact.offsets, strict=False)
        equations = [_equation(normal, offset, names) for normal, offset in planes]
        hidden = len(exact.offsets) - len(equations)
        where = "; ".join(equations) + (f"; and {hidden} more" if hidden else "")
        return (
            f"Exact fit: {self._memo.n_exact} of {self.nobs} rows "
            f"{f'satisfy {where}' if where else 'lie exactly in the fitted subspace'}. "
            "See exact_fit."
        )

    def _announced(self: _Screened) -> _Screened:
        """Return these results, with a warning if the fit is exact."""
        if self._fit.exact_fit is not None:
            warn(self._exact_fit_note(), ExactFitWarning, stacklevel=4)
        return self

    def _row_counts(self) -> Facts:
        if not self._robust:
            return []
        memo = self._memo
        if memo.excluded is None and self._sample.x is not None:
            counts = self._reasons.value_counts()
            memo.excluded = {str(reason): int(count) for reason, count in counts.items() if count}
            memo.n_only_flagged = int(np.sum(self._training.outliers & self._reasons.isna()))
        if memo.excluded is None or memo.n_only_flagged is None:  # format 1, without its rows
            counted = {"Flagged": self.n_outliers}
        else:
            counted = {
                "No weight": sum(memo.excluded.values()),
                "Only flagged": memo.n_only_flagged,
            }
        return [(label, f"{count} ({count / self.nobs:.1%})") for label, count in counted.items()]

    def _notes(self) -> list[str]:
        notes = [] if self._fit.exact_fit is None else [self._exact_fit_note()]
        self._row_counts()
        if self._memo.excluded:
            kinds = ", ".join(f"{reason} {count}" for reason, count in self._memo.excluded.items())
            notes.append(f"Rows with no weight, by reason: {kinds}. See reasons.")
        if self._memo.losses is None and self._memo.excluded and self._sample.x is not None:
            clusters = self._plan.groups if self._plan.block_length is None else None
            ways = [] if clusters is None else [clusters]
            ways += [] if self._plan.crossed is None else list(self._plan.crossed.T)
            self._memo.losses = _losses(self._sample, ways, self._training.weights == 0)
        if self._memo.losses:
            remedy = " If they are sound, pass them as keep=." * self._needs.response
            listed = "; ".join(self._memo.losses)
            notes.append(f"Over a quarter of the rows have no weight in: {listed}.{remedy}")
        return notes

    def _remember(self) -> None:
        if self._robust:
            _ = self.n_outliers
        super()._remember()


def _groupings(sample: Sample) -> Iterator[tuple[str, pd.Index, Ints]]:
    """Yield the name, levels and rows' codes of each dummy, factor and absorbed effect."""
    design = sample.exog
    factors = {k: it for k, it in design.variables.items() if it.levels is not None}
    factors = {name: it for name, it in factors.items() if it.values is not None}
    binary = ((sample.x == 0) | (sample.x == 1)).all(axis=0)
    for term, columns in design.terms.items():
        for column in columns if term not in factors else ():
            if binary[column]:
                yield (
                    f"{design.names[column]} =",
                    pd.Index([0, 1]),
                    sample.x[:, column].astype(np.int64),
                )
    for name, factor in factors.items():
        yield f"{name} =", factor.levels, factor.values
    for way, effect in enumerate(design.effects):
        yield f"{effect.name} =", effect.levels, np.asarray(sample.effect_codes)[:, way]


def _losses(sample: Sample, clusters: list[Ints], lost: Flags) -> list[str]:
    """Name the groups that have lost more than a quarter of their rows, with the counts."""
    groupings = list(_groupings(sample))
    for codes in clusters:
        first_rows = np.unique(codes, return_index=True)[1]
        # The notes outlive remove_data, so they may not hold a row's label.
        positions = first_rows if sample.kept is None else np.flatnonzero(sample.kept)[first_rows]
        same = sample.row_labels[first_rows].tolist() == positions.tolist()
        name = "the cluster of row" if same else "the cluster of row position"
        groupings.append((name, pd.Index(positions), codes))
    found, named = [], set()
    for name, levels, codes in groupings:
        sizes, losses = np.bincount(codes), np.bincount(codes, lost).astype(np.int64)
        heavy = np.flatnonzero((4 * losses > sizes) & (sizes < len(codes)))
        # A group may come twice, as an absorbed level and as a cluster.
        rows = np.isin(codes, heavy).tobytes()
        if rows in named or not len(heavy):
            continue
        named.add(rows)
        heavy = heavy[np.argsort(-losses[heavy], kind="stable")]
        shown = heavy[:_MOST_GROUPS_SHOWN]
        labels = zip(levels[shown].tolist(), losses[shown], sizes[shown], strict=True)
        parts = [f"{label} ({count} of {size})" for label, count, size in labels]
        parts += [f"and {len(heavy) - len(shown)} more"] * (len(heavy) > len(shown))
        found.append(f"{name} {', '.join(parts)}")
    return found


@cache
def _headings(*names: str) -> pd.Index:
    return pd.Index(names)


def _verdicts(screening: Screening, found: Mapping[str, Floats], count: int) -> Floats:
    """Return 1 for an outlier, 0 for a regular row, and NaN if an unknown distance could decide."""
    distances = {name: found[name] for name in found if name in screening.cutoffs}
    if not distances:
        return np.full(count, np.nan)
    at_worst = {name: np.fmin(it, np.inf) for name, it in distances.items()}
    flags = screening.flag(distances)
    return np.where(flags == screening.flag(at_worst), flags, np.nan)


def _some(rows: Rows, chosen: Flags) -> Rows:
    codes = None if rows.effect_codes is None else rows.effect_codes[chosen]
    return Rows(values=rows.values[chosen], complete=None, index=None, effect_codes=codes)


def _complete(rows: Rows) -> Flags:
    return np.ones(len(rows.values), dtype=bool) if rows.complete is None else rows.complete


def _labels(given: Any, rows: Rows) -> Vector:
    """Return something as long as the rows, with their index if the caller gave them one."""
    complete = _complete(rows)
    return complete if own_index(given) is None else pd.Series(complete, index=rows.index)


def _equation(normal: Floats, offset: float, names: list[str]) -> str:
    used = np.flatnonzero(np.abs(normal) > 1e-12 * np.abs(normal).max())
    unit = normal[used[-1]]
    terms = [
        f"{normal[at] / unit:.4g}*{names[at]}".removeprefix("1*") for at in used[:_MOST_TERMS_SHOWN]
    ]
    left = " + ".join(terms + ["..."] * (len(used) > len(terms))).replace("+ -", "- ")
    return f"{left} = {offset / unit + 0.0:.4g}"
