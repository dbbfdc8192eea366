"""What is stored of the cleaner of cells."""

from robreg.estimators.outliers.cells import Cleaner
from robreg.saving.records import Record

CLEANER = Record(Cleaner, "center scale curve limits vectors ridge n_replaced n_filled")
