from collections.abc import Callable
from typing import Any
from zlib import crc32

import torch
import torch.distributed as dist

from lockstep import _core
from lockstep._error import Error
from lockstep._job import Job
from lockstep.torch._batches import map_tensors, rows_of, seeded
from lockstep.torch._call import bytes_of
from lockstep.torch._loss_check import gap_between_halves
from lockstep.torch._process_group import ProcessGroup


class GradientSync:
    """Takes the place of DistributedDataParallel, and gives the same weights at any world size.

    Each batch is cut into `micro_batches` pieces, whatever the number of ranks, and their gradients
    are added in one fixed order. PyTorch's results also depend on its number of threads, so this
    sets that to `threads`. Making one is a collective, which gives all ranks rank 0's weights.
    """

    def __init__(
        self, model: torch.nn.Module, micro_batches: int = 8, *, threads: int = 1, group: Any = None
    ) -> None:
        self._model, self._micro_batches = model, micro_batches
        self._ranks = group_of(group)
        self._steps = 0
        self._lay_out()
        torch.set_num_threads(threads)
        for tensor in (*model.parameters(), *model.buffers()):
            self._ranks.broadcast(copy := tensor.detach().contiguous(), 0)
            tensor.detach().copy_(copy)

    def _trained(self) -> dict[str, torch.Tensor]:
        return {name: p for name, p in self._model.named_parameters() if p.requires_grad}

    def _lay_out(self) -> None:
        for name, parameter in self._trained().items():
            if parameter.dtype != torch.float32 or not parameter.is_cpu:
                raise Error(
                    f"GradientSync takes float32 on the CPU, but {name} is {parameter.dtype} on "
                    f"{parameter.device}"
                )
        self._parameters = list(self._trained().values())
        # After the gradients come the loss, and whether random numbers and each weight were used.
        self._lengths = [p.numel() for p in self._parameters] + [1, 1, len(self._parameters)]
        self._sync = _core.GradientSync(self._ranks, sum(self._lengths), self._micro_batches)

    def _agree_on(self, batch: Any) -> tuple[int, list[int]]:
        """Returns the number of samples, and a seed for each micro-batch.

        The seeds follow from the state of PyTorch's generator on rank 0. A script that restores
        that state has thus restored them too.
        """
        tensors: list[torch.Tensor] = []
        map_tensors(batch, tensors.append)
        lengths = [len(tensor) for tensor in tensors]
        if len(set(lengths)) != 1 or lengths[0] == 0:
            raise Error(f"a batch needs tensors of one length above 0, not {lengths}")
        with torch.random.fork_rng(devices=[]):
            seed = int(torch.randint(2**62, ()))
        checksum = hash(tuple(crc32(bytes_of(tensor)) for tensor in tensors))
        everyones = torch.empty(self._ranks.size, 2, dtype=torch.int64)
        self._ranks.all_gather(torch.tensor([checksum, seed]), everyones)
        if (everyones[:, 0] != checksum).any():
            raise Error(
                "the ranks have different batches, but GradientSync needs the whole batch on each. "
                "Leave out any DistributedSampler, and shuffle with one seed on all ranks"
            )
        generator = torch.Generator().manual_seed(int(everyones[0, 1]))
        seeds = torch.randint(2**62, (self._micro_batches,), generator=generator)
        return lengths[0], seeds.tolist()

    def _check_loss(
        self, loss_of: Callable[..., torch.Tensor], batch: Any, samples: int, is_sum: bool
    ) -> None:
        """The ranks share out windows of a micro-batch's size, which overlap by half."""
        half = max(samples // (2 * self._micro_batches), 1)
        windows = {(i, min(i + 2 * half, samples)) for i in range(0, samples - half, half)}
        # In a large window the padding evens out, so some pairs of rows are tried too.
        windows |= {(i, i + 2) for i in range(min(samples - 1, 4))}
        gap = 0.0
        for begin, end in sorted(windows)[self._ranks.rank :: self._ranks.size]:
            rows = rows_of(batch, begin, end)
            gap = max(gap, gap_between_halves(self._model, loss_of, rows, end - begin, is_sum))
        self._ranks.all_reduce(largest := torch.tensor(gap, dtype=torch.float64), "max")
        if largest == 0:
            return
        self._steps = 0
        if is_sum:
            raise Error("with a divisor, your function must return the sum of its rows' losses")
        raise Error(
            "your loss is not the plain mean of its rows' losses, so micro-batches would change "
            f"its gradient, by {float(largest):.0%} for some rows. It happens with padding, class "
            "weights or a sum. Return the sum of the losses, and pass the whole batch's number of "
            "tokens, total weight or number of rows as `divisor`"
        )

    def backward(
        self, loss_of: Callable[..., torch.Tensor], *batch: Any, divisor: float | None = None
    ) -> float:
        """Replaces every parameter's `grad` by that of the whole batch, and returns its loss.

        Every rank passes the same `batch`, whose tensors have a row for each sample, and may be in
        dictionaries. `loss_of` gets some of those rows, and returns the plain mean of their losses.
        With a `divisor`, such as the batch's number of tokens, it returns their sum instead.
        """
        samples, seeds = self._agree_on(batch)
        if list(map(id, self._trained().values())) != list(map(id, self._parameters)):
            self._lay_out()  # A parameter has been frozen or set free.
        self._steps += 1
        # The first batch may happen to have no padding, so look again, ever more rarely.
        if self._steps.bit_count() == 1 and self._micro_batches > 1:
            self._check_loss(loss_of, batch, samples, is_sum=divisor is not None)

        def compute(piece: int, out: Any) -> None:
            *gradients, loss_out, drew, used = torch.from_numpy(out).zero_().split(self._lengths)
            begin, end = (samples * i // self._micro_batches for i in (piece, piece + 1))
            if begin == end:
                return
            # So that dropout depends on the piece, and not on the rank that has it.
            with seeded(seeds[piece]) as drew_numbers:
                weight = (end - begin) / samples if divisor is None else 1 / float(divisor)
                loss = loss_of(*rows_of(batch, begin, end)) * weight
                found = torch.autograd.grad(loss, self._parameters, allow_unused=True)
                drew.fill_(drew_numbers())
            loss_out.copy_(loss.detach())
            for i, gradient in enumerate(found):
                if gradient is not None:
                    gradients[i].view_as(gradient).copy_(gradient.to_dense())
                    used[i] = 1

        total = torch.empty(sum(self._lengths), dtype=torch.float32)
        self._sync.sum(compute, total.numpy())
        *gradients, loss, drew, used = total.split(self._lengths)
        if drew:  # As in a plain loop, PyTorch's generator moves on only if it was needed.
            torch.randint(2**62, ())
        is_used = used.tolist()
        for i, parameter in enumerate(self._parameters):
            parameter.grad = gradients[i].view_as(parameter) if is_used[i] else None
        return float(loss)


def group_of(group: Any) -> _core.Group:
    """The Lockstep group behind a process group, or by default that of all ranks."""
    if isinstance(group, ProcessGroup):
        return group.members
    if isinstance(group, _core.Group):
        return group
    if group is None and (job := Job.current()):
        return job.world
    backend = f', and not "{dist.get_backend(group)}"' if dist.is_initialized() else ""
    raise Error(f'this needs a process group of the backend "lockstep"{backend}')
