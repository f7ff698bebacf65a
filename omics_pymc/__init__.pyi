from .builder import ModelBuilder as ModelBuilder
from .errors import InputError as InputError
from .fit import Fit as Fit
from .fit import Run as Run
from .fit import interval as interval
from .metropolis.moves import Block as Block
from .metropolis.moves import Slide as Slide
from .metropolis.step import AdaptiveMetropolis as AdaptiveMetropolis
