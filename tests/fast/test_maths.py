import gc

import numba
import numpy as np

from sb3_hybrid.fast import maths, products


def test_exp_and_tanh_are_accurate():
    @numba.njit
    def both(values):
        return [(maths.exp(value), maths.tanh(value)) for value in values]

    values = np.concatenate([np.linspace(-59, 59, 20_001), [-1e9, 1e-6, np.nan]]).astype(np.float32)
    exp, tanh = np.array(both(values)).T
    np.testing.assert_allclose(exp, np.exp(values.astype(np.float64)), rtol=5e-6)
    np.testing.assert_allclose(tanh, np.tanh(values), atol=4e-7)


def test_a_product_of_any_shape_stays_inside_its_arrays():
    @numba.njit
    def multiply(a, b, start, out):
        products.product(a, products.PLAIN, b, start, out, len(a), b.shape[1], len(b))

    rng = np.random.default_rng(0)
    for m, n, k in rng.integers(70, size=(100, 3)):
        a, b, bias = (rng.random(shape, np.float32) for shape in ((m, k), (k, n), (1, n)))
        out = np.zeros((m + 9, n + 3), np.float32)
        multiply(a, b, bias, out)
        np.testing.assert_allclose(out, np.pad(a @ b + bias, ((0, 9), (0, 3))), rtol=1e-5)
    assert not gc.get_freeze_count()  # compiling has left the collector as it was
