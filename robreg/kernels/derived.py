"""The search for variables that are curved functions, or products, of others."""

from __future__ import annotations

from robreg.kernels.jit import Floats, Ints, kernel

_AGREEING = 0.55


@kernel
def mark_functions(sample: Floats, order: Ints, follows: Floats) -> None:
    """Mark the variables of `sample`, (p, m), that others determine in most observations.

    `order` sorts each row. `follows`, (p, p + 1), gets 1 at (j, k) if variable j is a curved
    function of k, and at (j, p) if it is the product of two others.

    On a curve, next neighbours in the parent's order predict a value far better than ones a few
    places away. Noise about a line is predicted equally well by both.
    """
    p, m = sample.shape
    lag = max(m // 10, 4)
    for j in range(p):
        for k in range(p):
            smooth = 0
            for at in range(lag, m - lag):
                near = far = 0.0
                i = order[k, at]
                for step in (1, lag):
                    left, right = order[k, at - step], order[k, at + step]
                    run = sample[k, right] - sample[k, left] + 1e-300
                    line = (
                        (sample[k, i] - sample[k, left])
                        / run
                        * (sample[j, right] - sample[j, left])
                    )
                    near, far = far, abs(sample[j, i] - sample[j, left] - line)
                smooth += 0.15 * far > near + 1e-9 * abs(sample[j, i])
                if at - lag - smooth > (1 - _AGREEING) * (m - 2 * lag):
                    break
            follows[j, k] = smooth > _AGREEING * (m - 2 * lag)
            for other in range(k if j != k else 0):
                agreeing = 0
                for i in range(m if other != j else 0):
                    gap = abs(sample[j, i] - sample[k, i] * sample[other, i])
                    agreeing += gap < 1e-6 * abs(sample[j, i])
                    if i >= 3 and not agreeing:
                        break
                if agreeing > _AGREEING * m:
                    follows[j, p] = 1.0
