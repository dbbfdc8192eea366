"""What results say about rows: the outliers of a robust fit, and the distances of any rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from robreg import plots
from robreg.base.labels import Matrix, Vector
from robreg.base.results import Part, remembered
from robreg.base.summary import Facts, exact_fit_note
from robreg.core.records import DISTANCE, KEPT, REASONS, Screening
from robreg.data.design import Design, Rows
from robreg.data.frames import Frame, as_table, check_same_rows, own_index
from robreg.data.sample import Sample
from robreg.exceptions import DataError, listing
from robreg.kernels.jit import Flags, Floats, Ints

_MOST_GROUPS_SHOWN = 4
NOT_ROBUST = "Only a robust fit looks for outliers, as TauSIR or RSIMPLS does."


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


class Outliers(Part):
    """The members of a robust fit's results that say which training rows are outliers."""

    plot_distances = Part._plot(plots.distances)

    _why_absent = NOT_ROBUST

    @property
    def outliers(self) -> Vector:
        """Whether each row is an outlier, (n,)."""
        return self._results._by_row(self._results._screening.outliers, "outlier")

    @remembered
    def n_outliers(self) -> int:
        """The number of outliers."""
        return int(self._results._screening.outliers.sum())

    @property
    def weights(self) -> Vector:
        """Each row's weight in the fit, from 0 to 1, (n,)."""
        return self._results._by_row(self._results._screening.weights, "weight")

    @property
    def stability(self) -> Vector:
        """For each row, the share of the refits that held it in which it had weight, (n,).

        A value far from both 0 and 1 marks a row whose weight depends on which others are there.
        """
        return self._results._by_row(self._results._refits().stability(), "stability")

    @property
    def _reasons(self) -> Ints:
        screening = self._results._screening
        given = KEPT if screening.reasons is None else screening.reasons
        codes = np.where(given == KEPT, DISTANCE, given)
        return np.where(screening.weights > 0, KEPT, codes)

    @property
    def reasons(self) -> pd.Series:
        """Why each row has no weight, as a categorical label, (n,). Missing if it has weight."""
        reasons = pd.Categorical.from_codes(self._reasons - 1, REASONS[1:])  # -1 is missing
        return pd.Series(reasons, index=self._results._rows.row_labels, name="reason")

    @property
    def exact_fit(self) -> Hyperplanes | None:
        """The hyperplanes on which most rows lie exactly, or None if there are none."""
        exact, results = self._fit.exact_fit, self._results
        if exact is None:
            return None
        count, width = exact.normals.shape
        names = self._sample.exog.names + self._sample.endog.names
        normals = results._label(exact.normals, pd.RangeIndex(count), names[:width])
        rows = None if exact.rows is None else results._by_row(exact.rows, "on_hyperplane")
        return Hyperplanes(normals, exact.offsets.copy(), rows)

    @remembered
    def _row_counts(self) -> dict[str, int]:
        screening = self._results._screening
        lost = screening.weights == 0
        return {"No weight": int(lost.sum()), "Only flagged": int(screening.outliers[~lost].sum())}

    def _counts(self) -> Facts:
        counts, n = self._row_counts, self._sample.nobs
        return [(label, f"{count} ({count / n:.1%})") for label, count in counts.items()]

    def _remember(self) -> None:
        memo, plan, exact = self._memo, self._results._plan, self._fit.exact_fit
        _ = self.n_outliers, self._row_counts
        memo.n_exempt = None if memo.keep is None else int(memo.keep.sum())
        memo.n_exact = None if exact is None else int(exact.rows.sum())
        if memo.excluded is None:
            counts = np.bincount(self._reasons).tolist()
            memo.excluded = {REASONS[at]: it for at, it in enumerate(counts) if it and at != KEPT}
        if memo.losses is None and memo.excluded:
            ways = [plan.groups] if plan.clustered and plan.block_length is None else []
            ways += [] if plan.crossed is None else list(plan.crossed.T)
            memo.losses = _losses(self._sample, ways, self._fit.screening.weights == 0)

    def _notes(self) -> list[str]:
        memo, notes = self._memo, []
        if self._sample.x is not None:
            self._remember()
        if self._fit.exact_fit is not None:
            notes.append(exact_fit_note(self._fit.exact_fit, self._sample, memo.n_exact))
        if memo.excluded:
            kinds = ", ".join(f"{reason} {count}" for reason, count in memo.excluded.items())
            notes.append(f"Rows with no weight, by reason: {kinds}. See reasons.")
        if memo.losses:
            options = self._results._options
            is_default = options.refine if options.screen is None else options.screen
            can_keep = is_default and self._results._needs.response
            remedy = " If they are sound, pass them as keep=." if can_keep else ""
            listed = "; ".join(memo.losses)
            notes.append(f"Over a quarter of the rows have no weight in: {listed}.{remedy}")
        return notes


class Diagnostics(Part):
    """The members that measure rows, old and new, against the cutoffs of a fit."""

    _why_absent = NOT_ROBUST

    plot_outlier_map = Part._plot(plots.outlier_map)

    @property
    def diagnostics(self) -> pd.DataFrame:
        """Each row's distances from the fit: a column for each of the `cutoffs`."""
        labels = self._results._rows.row_labels
        return pd.DataFrame(self._fit.screening.diagnostics, index=labels, copy=True)

    @property
    def cutoffs(self) -> dict[str, float]:
        """The limit of each diagnostic, fixed when the model was fitted."""
        return {name: float(limit) for name, limit in self._fit.screening.cutoffs.items()}

    @property
    def _new_row_screening(self) -> Screening:
        return self._fit.screening

    def diagnose(self, exog: Any, endog: Any = None) -> pd.DataFrame:
        """Measure new rows against the cutoffs of the fit.

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p)
            If it has the response's columns, they are used.
        endog : array_like, (m,) or (m, q), optional
            The responses. Without them, the diagnostics that need them are left out.

        Returns
        -------
        DataFrame
            The columns of `diagnostics`, and ``outlier``. Where a predictor is missing, the
            distances are NaN and the flag is ``pd.NA``. PLS adds ``extrapolates``, for a row whose
            scores lie further out than those of all rows fitted. For spectra, ``cells_replaced``
            counts the spikes that were replaced first: a rare real peak looks the same.
        """
        screening = self._new_row_screening
        rows = self._sample.exog.read(exog, "the new data")
        responses = read_responses(self._sample, self._sample.endog, exog, endog, rows)
        if responses is not None and responses.complete is None and rows.complete is None:
            found = self._measure(rows, responses.values)
            outliers = _flags(screening, found, len(rows.values))
        else:
            alone = self._measure(rows, None)
            found = {name: rows.restore(values) for name, values in alone.items()}
            outliers = rows.restore(_flags(screening, alone, len(rows.values)))
            if responses is not None:
                has_x, has_y = _complete(rows), _complete(responses)
                both = has_x & has_y
                fuller = self._measure(_some(rows, has_y[has_x]), responses.values[has_x[has_y]])
                found = {name: found.get(name, np.full(len(both), np.nan)) for name in fuller}
                for name, values in fuller.items():
                    found[name][both] = values
                outliers[both] = _flags(screening, fuller, both.sum())
        for name, values in (self._other_flags(found) | {"outlier": outliers}).items():
            gaps, flags = np.isnan(values), values == 1
            found[name] = pd.arrays.BooleanArray(flags, gaps) if np.count_nonzero(gaps) else flags
        # Making labels anew from text would take a tenth of the time for one row.
        index = pd.RangeIndex(len(flags)) if rows.index is None else rows.index
        table = pd.DataFrame(dict(enumerate(found.values())), index=index, copy=False)
        table.columns = _headings(*found).copy(deep=True)
        return table

    def _other_flags(self, found: Mapping[str, Floats]) -> dict[str, Floats]:
        """Return further flags of rows with these distances: 1, 0, or NaN if unknown."""
        return {}

    def _measure(self, rows: Rows, y: Floats | None) -> dict[str, Floats]:
        """Return the numeric columns of `diagnose`."""
        return self._results._distances(rows, y)


def read_responses(
    sample: Sample, design: Design, exog: Any, endog: Any, rows: Rows
) -> Rows | None:
    """Return the responses of new `rows` by `design`: from `endog`, or from `exog`, or None."""
    if endog is not None:
        if not design.width:
            raise DataError("This model has no response. Leave out endog.")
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
    own = set(map(str, design.sources)) - set(map(str, sample.exog.sources))
    # If only some responses are there, reading them says which are not.
    return design.read(table, "the new data") if any(name in frame for name in own) else None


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
        sizes = np.bincount(codes)
        losses = np.bincount(codes, lost).astype(np.int64)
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
        if hidden := len(heavy) - len(shown):
            parts.append(f"and {hidden} more")
        found.append(f"{name} {', '.join(parts)}")
    return found


@cache
def _headings(*names: str) -> pd.Index:
    return pd.Index(names)


def _flags(screening: Screening, found: Mapping[str, Floats], count: int) -> Floats:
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
