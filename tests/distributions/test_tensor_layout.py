import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st

from sb3_hybrid.actions.constraints.moving_bounds import read_bounds
from sb3_hybrid.distributions.tensor_layout import TensorLayout
from tests.random_spaces import TANGLED, Referee, constrained_spaces, hybrid_spaces, seeded


def random_flat(space, rng, batch=8):
    return rng.normal(size=(batch, *space.shape)).astype(np.float32)


@seeded(25)
@given(hybrid_spaces())
def test_decoding_is_numpys_exactly(space):
    flat = random_flat(space, np.random.default_rng(0))
    np.testing.assert_equal(
        [x.numpy() for x in TensorLayout(space.layout).decode_arrays(th.as_tensor(flat))],
        space.layout.decode_arrays(flat),
    )


@seeded(25)
@given(constrained_spaces(), st.integers(0, 100))
def test_decoding_with_bounds_and_sums_is_numpys(space, seed):
    referee, rng, layout = Referee(space), np.random.default_rng(seed), TensorLayout(space.layout)
    referee.deal(rng)
    flat, bounds = random_flat(space, rng), np.array([read_bounds(space.layout, referee.bounds)] * 8)
    expected = space.layout.decode_arrays(flat, bounds)
    for dtype, tolerance in (th.float64, 1e-12), (th.float32, 1e-5):
        choices, values = layout.decode_arrays(th.as_tensor(flat), th.as_tensor(bounds), dtype=dtype)
        assert values.dtype == dtype and choices.tolist() == expected[0].tolist()
        assert values.numpy() == pytest.approx(expected[1], abs=tolerance)


@pytest.mark.slow
def test_an_exported_graph_cuts_the_bounds_that_it_is_given():
    layout = TensorLayout(TANGLED.layout)

    class Decoder(th.nn.Module):
        def forward(self, flat, bounds):
            return layout.decode_arrays(flat, bounds)[1]

    flat = th.as_tensor(random_flat(TANGLED, np.random.default_rng(0)))
    graph = th.export.export(Decoder(), (th.zeros_like(flat), th.zeros(8, 2, 6).double())).module()
    loose = th.tensor([[-9, -9, -9, -9, 1, 0.5], [9, 0.25, 9, 9, 2, 3.5]]).double().expand(8, -1, -1)
    cut = read_bounds(TANGLED.layout, {"w[1]": (0, 0.25), "x[1]": (1, 2), "y": (1, 3)})
    assert graph(flat, loose).numpy() == pytest.approx(TANGLED.layout.decode_arrays(flat.numpy(), cut[None])[1])
