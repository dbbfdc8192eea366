"""The works that robreg cites. ``cite`` and the manual's bibliography both read them here."""

from __future__ import annotations

from typing import NamedTuple

_ANNALS = "The Annals of Statistics"
_JASA = "Journal of the American Statistical Association"
_CSDA = "Computational Statistics & Data Analysis"
_LATEX = str.maketrans({"&": r"\&", "í": r"{\'i}", "ó": r"{\'o}", "ñ": r"{\~n}", "τ": r"$\tau$"})


class Reference(NamedTuple):
    """An article or, without a `volume`, another work. `authors` are parted by semicolons."""

    authors: str
    year: int | None
    title: str
    source: str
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


REFERENCES = {
    "abowd2002": Reference(
        "Abowd, J. M.; Creecy, R. H.; Kramarz, F.",
        2002,
        "Computing person and firm effects using linked longitudinal employer-employee data",
        "US Census Bureau Technical Paper TP-2002-06",
    ),
    "cameron2011": Reference(
        "Cameron, A. C.; Gelbach, J. B.; Miller, D. L.",
        2011,
        "Robust inference with multiway clustering",
        "Journal of Business & Economic Statistics",
        29,
        "238-249",
    ),
    "celeux1992": Reference(
        "Celeux, G.; Govaert, G.",
        1992,
        "A classification EM algorithm for clustering and two stochastic versions",
        _CSDA,
        14,
        "315-332",
    ),
    "cheng2013": Reference(
        "Cheng, C.; Hoekstra, M.",
        2013,
        "Does strengthening self-defense law deter crime or escalate violence? Evidence from "
        "expansions to castle doctrine",
        "Journal of Human Resources",
        48,
        "821-854",
    ),
    "cook2004": Reference(
        "Cook, R. D.",
        2004,
        "Testing predictor contributions in sufficient dimension reduction",
        _ANNALS,
        32,
        "1062-1092",
    ),
    "dejong1993": Reference(
        "de Jong, S.",
        1993,
        "SIMPLS: an alternative approach to partial least squares regression",
        "Chemometrics and Intelligent Laboratory Systems",
        18,
        "251-263",
    ),
    "driscoll1998": Reference(
        "Driscoll, J. C.; Kraay, A. C.",
        1998,
        "Consistent covariance matrix estimation with spatially dependent panel data",
        "Review of Economics and Statistics",
        80,
        "549-560",
    ),
    "garciaben2006": Reference(
        "García Ben, M.; Martínez, E.; Yohai, V. J.",
        2006,
        "Robust estimation for the multivariate linear model based on a τ-scale",
        "Journal of Multivariate Analysis",
        97,
        "1600-1622",
    ),
    "glejser1969": Reference(
        "Glejser, H.", 1969, "A new test for heteroskedasticity", _JASA, 64, "316-323"
    ),
    "halko2011": Reference(
        "Halko, N.; Martinsson, P. G.; Tropp, J. A.",
        2011,
        "Finding structure with randomness: probabilistic algorithms for constructing approximate"
        " matrix decompositions",
        "SIAM Review",
        53,
        "217-288",
    ),
    "hubert2003": Reference(
        "Hubert, M.; Vanden Branden, K.",
        2003,
        "Robust methods for partial least squares regression",
        "Journal of Chemometrics",
        17,
        "537-549",
    ),
    "hubert2005": Reference(
        "Hubert, M.; Rousseeuw, P. J.; Vanden Branden, K.",
        2005,
        "ROBPCA: a new approach to robust principal component analysis",
        "Technometrics",
        47,
        "64-79",
    ),
    "koenker1981": Reference(
        "Koenker, R.",
        1981,
        "A note on studentizing a test for heteroscedasticity",
        "Journal of Econometrics",
        17,
        "107-112",
    ),
    "koller2011": Reference(
        "Koller, M.; Stahel, W. A.",
        2011,
        "Sharpening Wald-type inference in robust regression for small samples",
        _CSDA,
        55,
        "2504-2515",
    ),
    "li1991": Reference(
        "Li, K. C.", 1991, "Sliced inverse regression for dimension reduction", _JASA, 86, "316-327"
    ),
    "luo2016": Reference(
        "Luo, W.; Li, B.",
        2016,
        "Combining eigenvalues and variation of eigenvectors for order determination",
        "Biometrika",
        103,
        "875-887",
    ),
    "mackinnon1985": Reference(
        "MacKinnon, J. G.; White, H.",
        1985,
        "Some heteroskedasticity-consistent covariance matrix estimators with improved finite "
        "sample properties",
        "Journal of Econometrics",
        29,
        "305-325",
    ),
    "mammen1993": Reference(
        "Mammen, E.",
        1993,
        "Bootstrap and wild bootstrap for high dimensional linear models",
        _ANNALS,
        21,
        "255-285",
    ),
    "pena2001": Reference(
        "Peña, D.; Prieto, F. J.",
        2001,
        "Multivariate outlier detection and robust covariance matrix estimation",
        "Technometrics",
        43,
        "286-310",
    ),
    "rousseeuw1999": Reference(
        "Rousseeuw, P. J.; Van Driessen, K.",
        1999,
        "A fast algorithm for the minimum covariance determinant estimator",
        "Technometrics",
        41,
        "212-223",
    ),
    "rousseeuw2004": Reference(
        "Rousseeuw, P. J.; Van Aelst, S.; Van Driessen, K.; Agulló, J.",
        2004,
        "Robust multivariate regression",
        "Technometrics",
        46,
        "293-305",
    ),
    "shao1989": Reference(
        "Shao, J.; Wu, C. F. J.",
        1989,
        "A general theory for jackknife variance estimation",
        _ANNALS,
        17,
        "1176-1197",
    ),
    "vandenbranden": Reference(
        "Vanden Branden, K.; Hubert, M.",
        None,
        "A robustified version of the SIMPLS algorithm",
        "Abstract",
    ),
    "yohai1987": Reference(
        "Yohai, V. J.",
        1987,
        "High breakdown-point and high efficiency robust estimates for regression",
        _ANNALS,
        15,
        "642-656",
    ),
    "yohaiszretter": Reference(
        "Yohai, V. J.; Szretter Noste, M. E.",
        None,
        "A robust proposal for sliced inverse regression",
        "Abstract",
    ),
}
