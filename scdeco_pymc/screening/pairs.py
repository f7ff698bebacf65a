"""Which pairs of a panel's features are wanted, and the tiles in which they are worked on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

_PILOT_FEATURES = 80  # of each side
_PILOT_PAIRS = 1000  # of a list


class Tile(NamedTuple):
    """The pairs between two blocks of features.

    `pairs` gives their numbers, and the rows (2, pair) of their features within the two blocks.
    """

    left: int
    right: int
    pairs: Callable[[], tuple[np.ndarray, np.ndarray]]


class Pairs(ABC):
    """Pairs of features, which go by their positions. Results follow the pairs' numbers."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def groups(self) -> list[np.ndarray]:
        """The features in use, in groups that should not share a block."""

    @abstractmethod
    def tiles(self, blocks: list[np.ndarray]) -> Iterator[Tile]:
        """The tiles that hold any pair, given each block's features."""

    @abstractmethod
    def members(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and the second feature of each pair."""

    @abstractmethod
    def pilot(self, level: np.ndarray) -> "Pairs":
        """A few pairs that stand for all, given each feature's level of expression."""


@dataclass(frozen=True, eq=False)
class Crossed(Pairs):
    """Each feature of the mask `first` with each of the mask `second`, once."""

    first: np.ndarray
    second: np.ndarray

    def __len__(self) -> int:
        shared = int((self.first & self.second).sum())
        return int(self.first.sum()) * int(self.second.sum()) - shared * (shared + 1) // 2

    def only(self, kept: np.ndarray) -> "Crossed":
        """The pairs among some of the features."""
        return Crossed(self.first & kept, self.second & kept)

    def groups(self) -> list[np.ndarray]:
        # The smaller side is in every pair, so the other's blocks can be let go one by one.
        narrow, wide = sorted((self.first, self.second), key=np.sum)
        return [np.flatnonzero(narrow), np.flatnonzero(wide & ~narrow)]

    def tiles(self, blocks: list[np.ndarray]) -> Iterator[Tile]:
        for j, right in enumerate(blocks):
            for i, left in enumerate(blocks[: j + 1]):
                if self._wanted(left, right).any():
                    yield Tile(i, j, partial(self._between, left, right))

    def members(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(numbers, len(self.first))

    def pilot(self, level: np.ndarray) -> "Crossed":
        chosen = np.zeros(len(level), bool)
        for side in (self.first, self.second):
            chosen[_evenly(np.flatnonzero(side), level[side], _PILOT_FEATURES)] = True
        return self.only(chosen)

    def _wanted(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        wanted = np.outer(self.first[left], self.second[right])
        wanted |= np.outer(self.second[left], self.first[right])
        return np.triu(wanted, 1) if left[0] == right[0] else wanted

    def _between(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.array(np.nonzero(self._wanted(left, right)))
        low, high = (
            np.minimum(left[rows[0]], right[rows[1]]),
            np.maximum(left[rows[0]], right[rows[1]]),
        )
        size, forward = len(self.first), self.first[low] & self.second[high]
        return np.where(forward, low * size + high, high * size + low), rows


@dataclass(frozen=True, eq=False)
class Listed(Pairs):
    """The pairs in an array (2, pair), numbered by their places."""

    listed: np.ndarray

    @classmethod
    def distinct(cls, listed: np.ndarray) -> "Listed":
        """Keep a pair's first mention, whichever way round it recurs."""
        return cls(listed[:, ~pd.DataFrame(np.sort(listed, axis=0).T).duplicated().to_numpy()])

    def __len__(self) -> int:
        return self.listed.shape[1]

    def groups(self) -> list[np.ndarray]:
        return [np.unique(self.listed)]

    def tiles(self, blocks: list[np.ndarray]) -> Iterator[Tile]:
        block_of, row_of = np.zeros((2, self.listed.max() + 1), int)
        for number, members in enumerate(blocks):
            block_of[members], row_of[members] = number, np.arange(len(members))
        ordered = np.take_along_axis(self.listed, np.argsort(block_of[self.listed], axis=0), 0)
        left, right = block_of[ordered]
        for (j, i), numbers in sorted(pd.Series(left).groupby([right, left]).indices.items()):
            yield Tile(int(i), int(j), partial(tuple, (numbers, row_of[ordered[:, numbers]])))

    def members(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.listed[0, numbers], self.listed[1, numbers]

    def pilot(self, level: np.ndarray) -> "Listed":
        chosen = _evenly(np.arange(len(self)), level[self.listed].prod(axis=0), _PILOT_PAIRS)
        return Listed(self.listed[:, chosen])


def _evenly(items: np.ndarray, level: np.ndarray, count: int) -> np.ndarray:
    ranked = items[np.argsort(level, kind="stable")]
    return np.unique(ranked[np.linspace(0, len(ranked) - 1, count).round().astype(int)])
