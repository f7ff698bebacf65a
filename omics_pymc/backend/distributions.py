"""Give PyMC the density and a typical value of a random variable's Op.

Its metaclass does this only for an Op with a fixed list of parameters.
"""

from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob

#: Decorates ``logp(op, values, rng, size, *parameters)``.
register_logp = _logprob.register
#: Decorates ``support_point(op, variable, rng, size, *parameters)``.
register_support_point = _support_point.register
