"""Batches of tensors, and the random numbers that a piece of one gets."""

import copy
import random
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from lockstep._error import Error


def map_tensors(batch: Any, function: Callable[[torch.Tensor], object]) -> Any:
    """A copy of `batch` with each tensor changed. It may nest dictionaries, lists and tuples."""
    if isinstance(batch, torch.Tensor) and batch.ndim > 0:
        return function(batch)
    if isinstance(batch, Mapping):
        changed: Any = copy.copy(batch) if isinstance(batch, dict | UserDict) else {}
        for key, value in batch.items():
            changed[key] = map_tensors(value, function)
        return changed
    if isinstance(batch, list | tuple):
        items = [map_tensors(item, function) for item in batch]
        return getattr(batch, "_make", type(batch))(items)
    if batch is not None:
        raise Error(
            f"a batch holds only tensors with a row for each sample, and not {batch!r:.40}. "
            "Give other values to your function directly"
        )
    return None


def rows_of(batch: Any, begin: int, end: int) -> Any:
    return map_tensors(batch, lambda tensor: tensor[begin:end])


def _generator_states() -> tuple[object, ...]:
    of_numpy: Any = np.random.get_state()
    _, words, *place = of_numpy
    return torch.get_rng_state().numpy().tobytes(), random.getstate(), bytes(words), place


@contextmanager
def seeded(seed: int) -> Iterator[Callable[[], bool]]:
    """Seeds the generators of PyTorch, Python and NumPy, and puts them back afterwards.

    It gives a function that says whether any of them has been used.
    """
    of_python, of_numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        # All three run the same algorithm, so one seed would give them the same numbers.
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed([seed % 2**32, seed >> 32, 1])
        fresh = _generator_states()
        try:
            yield lambda: _generator_states() != fresh
        finally:
            random.setstate(of_python)
            np.random.set_state(of_numpy)
