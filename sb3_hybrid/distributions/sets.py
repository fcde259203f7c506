"""
Bits with a total (``sums_to``): a distribution over the legal sets, in proportion to the exponential of their gains.

It is drawn bit by bit. Each bit's two options are scored by all the ways to finish the set from there, so the bits'
log-probabilities add up to the set's exact one (Chen, Dempster and Liu, Biometrika 1994).
"""

from typing import NamedTuple

import torch as th
from torch.nn import functional as F

from sb3_hybrid.distributions.tensor_layout import MASKED


class BitSet(NamedTuple):
    """
    One leaf of bits, for a batch. The first three are ``(batch, n_bits)``.

    :param gains: The score of 1 less the score of 0.
    :param free: Which bits are active and may take either value.
    :param forced: Which are active and must be 1.
    :param ways: ``[:, i, a]`` is the log of the summed weights of all the ways to set the free bits from ``i`` on,
        when ``a`` of those before are 1.
    """

    gains: th.Tensor
    free: th.Tensor
    forced: th.Tensor
    ways: th.Tensor

    @classmethod
    def of(cls, scores: th.Tensor, active: th.Tensor, totals: th.Tensor, widest: int) -> "BitSet":
        """
        :param scores: ``(batch, 2 * n_bits)``, with ``MASKED`` for masked options.
        :param totals: The least and the most, ``(batch or 1, 2)``. One that is out of reach gives way.
        :param widest: The most that any total is.
        """
        allows_0, allows_1 = scores[:, ::2] > MASKED / 2, scores[:, 1::2] > MASKED / 2
        free, forced = active & allows_0 & allows_1, active & allows_1 & ~allows_0
        gains = th.where(free, scores[:, 1::2] - scores[:, ::2], MASKED)
        least, most = (totals - forced.sum(1, keepdim=True)).clamp(min=0).split(1, 1)
        least = th.minimum(least, free.sum(1, keepdim=True))
        ways = [th.full_like(F.pad(gains, (0, 1)), MASKED)]
        for count in reversed(range(widest + 1)):
            # Either no later bit is 1, or some bit is the next that is
            stop = th.where((least <= count) & (count <= most), 0.0, MASKED).to(gains)
            terms = th.cat([gains + ways[0][:, 1:], stop], 1)
            ways.insert(0, _sums_from(terms).clamp(min=MASKED))
        return cls(gains, free, forced, th.stack(ways, 2))

    def scores_given(self, bits: th.Tensor) -> th.Tensor:
        """Each option's score when the bits before it are as in ``bits``, ``(batch, 2 * n_bits)``."""
        raised = bits * self.free
        before = (raised.cumsum(1) - raised).clamp(max=self.ways.shape[2] - 2)[..., None]
        later = self.ways[:, 1:]
        scores = th.cat([later.gather(2, before), later.gather(2, before + 1) + self.gains[..., None]], 2)
        fixed = MASKED * th.stack([self.forced, ~self.forced], 2)
        return th.where(self.free[..., None], scores.clamp(min=MASKED), fixed).flatten(1)

    def sample(self, noise: th.Tensor) -> th.Tensor:
        """Draw the bits, given Gumbel noise for each option."""
        later, places = self.ways[:, 1:], th.arange(self.gains.shape[1], device=noise.device)
        lead = (self.gains + noise[:, 1::2] - noise[:, ::2])[..., None]
        rises = (later[..., 1:] + lead > later[..., :-1]) & (later[..., 1:] > MASKED / 2) & self.free[..., None]
        bits, last = self.forced, th.full_like(self.gains[:, :1], -1, dtype=th.long)
        for would_rise in rises.unbind(2):  # find the first 1, then the second
            last = th.where(would_rise & (places > last), places, len(places)).amin(1, keepdim=True)
            bits = bits | (places == last)
        return bits.long()


def _sums_from(terms: th.Tensor) -> th.Tensor:
    """The logsumexp of each row from each place on. Unlike ``logcumsumexp``, it exports, and has second derivatives."""
    reach = 1
    while reach < terms.shape[1]:
        further = F.pad(terms[:, reach:], (0, reach), value=MASKED)
        terms, reach = th.stack([terms, further]).logsumexp(0), 2 * reach
    return terms
