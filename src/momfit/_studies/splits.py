"""Random splits of rows into those to fit and those to predict, a block at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from momfit._inputs import brief
from momfit._studies.arguments import is_number, read_count
from momfit._typing import Integers

_ROWS_PER_BLOCK = 100_000
_SPLITS_PER_BLOCK = 250
_FOLDS = 10
_FOLD_REPEATS = 10
_HOLDOUT_REPEATS = 100


class Block(NamedTuple):
    """In each of some shuffles, the rows at `size` places from each of `firsts` are held out."""

    repeats: range
    places: Integers  # of each row, in each shuffle
    firsts: range
    size: int

    def rows(self) -> tuple[Integers, Integers]:
        """Those to fit and those to predict, in their own order, with a row for each split."""
        places, firsts = self.places[:, None], np.array(self.firsts)[:, None]
        is_held = (places >= firsts) & (places < firsts + self.size)
        offsets = np.arange(0, is_held.size, places.shape[-1])[:, None]
        fitted, held = (np.flatnonzero(s).reshape(len(offsets), -1) for s in (~is_held, is_held))
        return fitted - offsets, held - offsets


@dataclass(frozen=True)
class Splits:
    """Each repeat shuffles the rows, and cuts the first `n_held` of them into `folds` parts."""

    n_rows: int
    n_held: int
    folds: int
    repeats: int
    seed: int

    @staticmethod
    def read(n_rows: int, folds: Any, test_size: Any, repeats: Any, seed: int) -> Splits:
        if n_rows < 2:
            raise ValueError(f"Too few rows: {n_rows} are usable, which cannot be split.")
        if test_size is None:
            n_held = n_rows
            folds = min(_FOLDS, n_rows) if folds is None else read_count(folds, "folds", 2)
            if folds > n_rows:
                raise ValueError(f"folds is {folds}. Pass at most {n_rows}, the usable rows.")
            default = 1 if folds == n_rows else _FOLD_REPEATS
        elif folds is None:
            n_held, folds, default = _read_test_size(test_size, n_rows), 1, _HOLDOUT_REPEATS
        else:
            raise ValueError("Both folds and test_size are given. Pass one or the other.")
        repeats = default if repeats is None else read_count(repeats, "repeats")
        return Splits(n_rows, n_held, folds, repeats, seed)

    @property
    def count(self) -> int:
        return self.folds * self.repeats

    @property
    def fewest_fitted(self) -> int:
        return self.n_rows - math.ceil(self.n_held / self.folds)

    def __str__(self) -> str:
        if self.folds == 1:
            return f"{self.repeats:,} splits that hold out {self.n_held:,} of {self.n_rows:,} rows"
        shuffles = f", over {self.repeats:,} shuffles" * (self.repeats > 1)
        return f"{self.folds:,} folds of {self.n_rows:,} rows{shuffles}"

    def blocks(self) -> Iterator[Block]:
        most = max(1, min(_ROWS_PER_BLOCK // self.n_rows, _SPLITS_PER_BLOCK))
        small, n_large = divmod(self.n_held, self.folds)
        edge = n_large * (small + 1)
        step = max(1, most // self.folds)
        for repeat in range(0, self.repeats, step):
            repeats = range(repeat, min(repeat + step, self.repeats))
            order = np.tile(np.arange(self.n_rows), (len(repeats), 1))
            places = np.random.default_rng([self.seed, repeat]).permuted(order, axis=1, out=order)
            for firsts in (range(0, edge, small + 1), range(edge, self.n_held, small)):
                for fold in range(0, len(firsts), most):
                    yield Block(repeats, places, firsts[fold : fold + most], firsts.step)


def _read_test_size(test_size: Any, n_rows: int) -> int:
    if is_number(test_size):
        is_share = 0 < test_size < 1
        count = max(1, round(test_size * n_rows)) if is_share else test_size
        if 0 < count < n_rows and count == int(count):
            return int(count)
    raise ValueError(
        f"test_size is {brief(test_size)}. Pass a share between 0 and 1 or a number of rows, "
        f"that leaves some of the {n_rows} usable rows to fit."
    )
