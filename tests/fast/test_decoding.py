import numpy as np
from hypothesis import given

from sb3_hybrid.fast.decoding import Decoder
from tests.random_spaces import hybrid_spaces, seeded


@seeded(60)
@given(hybrid_spaces())
def test_decoding_matches_the_spaces(space):
    flat = np.random.default_rng(0).uniform(-1.3, 1.3, (20, *space.shape)).clip(-1, 1).astype(np.float32)
    np.testing.assert_equal(Decoder(space, 20)(flat), space.decode_batch(flat))
