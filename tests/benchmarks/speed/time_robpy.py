"""Times robpy's ROBPCA in robpy's own environment. Its arguments are those of peers.R."""

import sys
import warnings

import numpy as np
from robpy.pca import ROBPCA

from tests.benchmarks.speed_timing import fastest

warnings.simplefilter("ignore")
_, path, rows, components, seconds = sys.argv[1:]
x = np.fromfile(path).reshape(int(rows), -1)
print(fastest(lambda: ROBPCA(n_components=int(components), random_seed=1).fit(x), float(seconds)))
