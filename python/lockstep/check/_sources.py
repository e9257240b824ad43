"""Records where a rank's data comes from: its DataLoaders and its random calls.

In a run on one process, the same hooks give the script the values that the ranks had.
"""

import contextlib
import pickle
import random
import sys
import zlib
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils._device import _device_constructors
from torch.utils._pytree import tree_map
from torch.utils.data import IterableDataset, get_worker_info
from torch.utils.data.dataloader import _BaseDataLoaderIter

from lockstep.check._record import Epoch, Value
from lockstep.check._recorder import Function, Recorder
from lockstep.check._start import place
from lockstep.check._tensors import digest, rows_of, wrap

_MOST_BATCHES = 200_000  # A sampler that has more is taken to be endless.
_MOST_VALUES = 64  # From one source in one step.


@dataclass
class _Reading:
    """One pass over a loader."""

    source: str
    place: str
    passes: int | None = None  # The number of backward passes before its first batch.
    batches: list[list[int]] = field(default_factory=list)
    given: int = 0
    is_over: bool = False


class Sources:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.settings = recorder, recorder.settings
        self.feeds = {source: iter(values) for source, values in self.settings.feeds.items()}
        self.loaders: dict[int, tuple[str, str]] = {}  # By dataset.
        self.training: set[str] = set()
        self.counts: Counter[tuple[str, int]] = Counter()
        self.fetching: Any = None  # The dataset that is being read.
        self.is_probing = False

        wrap(_BaseDataLoaderIter, "__next__", self.next_batch)
        wrap(_BaseDataLoaderIter, "_next_index", self.next_indices)
        noise, shuffle = partial(self.draw, "noise"), partial(self.draw, "shuffle")
        _device_constructors()  # It notes the unwrapped functions, for `with torch.device(...)`.
        wrap(random, "random uniform gauss randint randrange", noise)
        wrap(torch, "rand randn randint rand_like randn_like randint_like", noise)
        wrap(torch, "normal bernoulli multinomial", noise)
        wrap(torch.Tensor, "normal_ uniform_ bernoulli_ random_ exponential_ multinomial", noise)
        wrap(np.random, "rand randn randint random normal uniform choice", noise)
        wrap(torch, "randperm", shuffle)
        wrap(np.random, "permutation shuffle", shuffle)
        wrap(random, "shuffle", shuffle)
        wrap(random.Random, "shuffle", shuffle)
        # NumPy's own class is compiled, so only a subclass can be wrapped.
        generator = type("Generator", (np.random.Generator,), {})
        wrap(generator, "random integers normal standard_normal uniform choice", noise)
        wrap(generator, "permutation shuffle", shuffle)
        wrap(np.random, "default_rng", lambda f, /, *a, **k: generator(f(*a, **k).bit_generator))
        functional = torch.nn.functional
        wrap(functional, "dropout dropout1d dropout2d dropout3d", partial(self.drop, 1, "p"))
        wrap(functional, "scaled_dot_product_attention", partial(self.drop, 4, "dropout_p"))

    def reading(self, loader: Any) -> _Reading:
        if id(loader._dataset) not in self.loaders:
            line = place()
            earlier = sum(other == line for _, other in self.loaders.values())
            self.loaders[id(loader._dataset)] = (f"{line} #{earlier}", line)
        # Persistent workers use one iterator for all epochs, but start the sampler anew.
        if getattr(loader, "watched_sampler", None) is not loader._sampler_iter:
            loader.watched_sampler = loader._sampler_iter
            loader.reading = _Reading(*self.loaders[id(loader._dataset)])
        return loader.reading  # type: ignore[no-any-return]

    def next_indices(self, original: Function, loader: Any) -> Any:
        reading, dataset = self.reading(loader), loader._dataset
        if isinstance(dataset, IterableDataset) or reading.is_over:
            return original(loader)
        is_extra = self.settings.extra_steps and self.recorder.number > self.settings.steps
        if is_extra and reading.source in self.training and reading.given >= 4:
            reading.batches += map(_as_list, islice(loader._sampler_iter, _MOST_BATCHES))
        try:
            indices = original(loader)
        except StopIteration:
            self.end_epoch(reading, dataset)
            raise
        reading.is_over = len(reading.batches) >= _MOST_BATCHES
        reading.batches.append(_as_list(indices))
        with contextlib.suppress(TypeError):  # A script that counts its batches asks for no more.
            if len(reading.batches) == len(loader._index_sampler):
                self.end_epoch(reading, dataset)
        # To learn whether padding counts, a run replaces it with other samples.
        if swaps := self.settings.swaps.get((reading.source, self.recorder.rank)):
            others = [(i + 1 + self.recorder.number) % len(dataset) for i in _as_list(indices)]
            first = sum(map(len, reading.batches[:-1]))
            both = enumerate(zip(indices, others, strict=True), first)
            return [other if position in swaps else own for position, (own, other) in both]
        return indices

    def end_epoch(self, reading: _Reading, dataset: Any) -> None:
        reading.is_over = True
        if hasattr(dataset, "__len__") and reading.batches and all(reading.batches):
            about = (reading.source, reading.place, self.recorder.number, len(dataset))
            self.recorder.write("epochs", Epoch(*about, self.identify(dataset), reading.batches))

    def identify(self, dataset: Any) -> float:
        """Reads a sample with fixed random numbers, since a dataset may augment it."""
        states = torch.get_rng_state(), np.random.get_state(), random.getstate()
        self.is_probing = True
        try:
            torch.default_generator.manual_seed(0)
            np.random.seed(0)
            random.seed(0)
            return digest(dataset[0])
        except Exception:  # It may only work in a worker, or with other keys.
            return 0
        finally:
            self.is_probing = False
            torch.set_rng_state(states[0])
            np.random.set_state(states[1])
            random.setstate(states[2])

    def next_batch(self, original: Function, loader: Any) -> Any:
        reading = self.reading(loader)
        reading.passes = self.recorder.passes if reading.passes is None else reading.passes
        if self.recorder.passes > reading.passes and reading.source not in self.training:
            self.training.add(reading.source)
            self.recorder.write("training", reading.source)
        if (pieces := next(self.feeds.get(reading.source, iter(())), None)) is not None:
            return self.join_batches(loader, [pickle.loads(piece) for piece in pieces])
        value = Value(reading.source, reading.place, self.recorder.number, 0)
        self.fetching, has_room = loader._dataset, self.has_room(value.source)
        try:
            batch = original(loader)
            if has_room:
                value.digest, value.rows = digest(batch), len(rows_of(batch)) or 1
                indices = reading.batches[reading.given : reading.given + 1]
                value.pickled = self.pickled((batch, indices[0] if indices else []))
            reading.given += 1
            return batch
        finally:
            self.fetching = None
            if has_room:
                self.recorder.write("batches", value)

    def join_batches(self, loader: Any, pieces: list[tuple[Any, list[int]]]) -> Any:
        if not pieces:
            raise StopIteration
        with contextlib.suppress(RuntimeError, TypeError, ValueError):
            return _join([batch for batch, _ in pieces])
        # They are padded to different lengths, or are no tensors, so the loader must join them.
        return loader._collate_fn([loader._dataset[i] for _, indices in pieces for i in indices])

    def pickled(self, value: Any) -> bytes:
        with contextlib.suppress(Exception):
            if self.recorder.number <= self.settings.steps + 1:
                # A view would take its whole storage along.
                return pickle.dumps(
                    tree_map(lambda t: t.clone() if torch.is_tensor(t) else t, value)
                )
        return b""

    def has_room(self, source: str) -> bool:
        self.counts[source, self.recorder.number] += 1
        return self.counts[source, self.recorder.number] <= _MOST_VALUES

    def draw(self, kind: str, original: Function, /, *args: Any, **named: Any) -> Any:
        result = original(*args, **named)
        worker, caller = get_worker_info(), sys._getframe(2).f_globals.get("__name__", "")
        dataset = worker.dataset if worker else self.fetching
        # Every rank may generate all of a stream, and keep only its own samples.
        is_stream = isinstance(dataset, IterableDataset)
        if is_stream or self.is_probing or caller.startswith(("torch.nn.init", "torch.utils.data")):
            return result
        line = place()
        source = f"{original.__name__} {line} {torch.is_grad_enabled()}"
        if pieces := next(self.feeds.get(source, iter(())), None):
            given = _join([pickle.loads(piece) for piece in pieces])
            if np.shape(given) == np.shape(result):
                result = result.copy_(given) if torch.is_tensor(result) else given
        if self.has_room(source) and not getattr(result, "requires_grad", False):
            rows, kind = (*np.shape(result), 1)[0], "dataset" if dataset is not None else kind
            is_small = kind == "noise" and np.prod(np.shape(result)) < 1 << 22
            pickled = self.pickled(result) if is_small else b""
            value = Value(source, line, self.recorder.number, digest(result), rows, pickled, kind)
            self.recorder.write("draws", value)
        return result

    def drop(self, at: int, name: str, original: Function, /, *args: Any, **named: Any) -> Any:
        """`at` and `name` say which argument is the probability."""
        probability = args[at] if len(args) > at else named.get(name, 0.5 if name == "p" else 0)
        is_training = name != "p" or (args[2] if len(args) > 2 else named.get("training", True))
        if not probability or not is_training or not args:
            return original(*args, **named)
        self.recorder.step.is_noisy = True
        if self.settings.steady:
            if len(args) > at:
                return original(*args[:at], 0.0, *args[at + 1 :], **named)
            return original(*args, **{**named, name: 0.0})
        if self.has_room("dropout"):
            device = args[0].device
            state = torch.cuda.get_rng_state(device) if args[0].is_cuda else torch.get_rng_state()
            about = ("dropout", place(), self.recorder.number, zlib.crc32(state.numpy()))
            self.recorder.write("draws", Value(*about, kind="dropout"))
        return original(*args, **named)


def _as_list(indices: Any) -> list[int]:
    """Empty if they are no numbers."""
    with contextlib.suppress(TypeError, ValueError):
        return [int(index) for index in np.atleast_1d(indices)]
    return []


def _join(values: list[Any]) -> Any:
    def join(*leaves: Any) -> Any:
        if torch.is_tensor(leaves[0]):
            return torch.cat(leaves) if leaves[0].ndim else leaves[0]
        return leaves[0] if np.isscalar(leaves[0]) else np.concatenate(leaves)

    return tree_map(join, *values) if len(values) > 1 else values[0]
