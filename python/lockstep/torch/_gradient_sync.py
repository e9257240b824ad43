from collections.abc import Callable
from typing import Any
from zlib import crc32

import torch
import torch.distributed as dist

from lockstep import _core
from lockstep._error import Error
from lockstep._job import Job
from lockstep.torch._call import bytes_of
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
        self._lay_out()
        torch.set_num_threads(threads)
        for tensor in (*model.parameters(), *model.buffers()):
            self._ranks.broadcast(copy := tensor.detach().contiguous(), 0)
            tensor.detach().copy_(copy)
        self._ranks.broadcast(seed := torch.randint(2**62, ()), 0)
        self._seeds = torch.Generator().manual_seed(int(seed))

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
        # The loss follows the gradients. One more number for each parameter says if it was used.
        self._lengths = [p.numel() for p in self._parameters] + [1, len(self._parameters)]
        self._sync = _core.GradientSync(self._ranks, sum(self._lengths), self._micro_batches)

    def _check(self, batch: tuple[torch.Tensor, ...]) -> None:
        if not all(isinstance(tensor, torch.Tensor) and tensor.ndim > 0 for tensor in batch):
            raise Error("pass each of the batch's tensors as an argument of its own")
        lengths = [len(tensor) for tensor in batch]
        if len(set(lengths)) != 1 or lengths[0] == 0:
            raise Error(f"a batch needs tensors of one length above 0, not {lengths}")
        checksums = torch.empty(self._ranks.size, len(batch), dtype=torch.int64)
        self._ranks.all_gather(torch.tensor([crc32(bytes_of(t)) for t in batch]), checksums)
        if (checksums != checksums[0]).any():
            raise Error(
                "the ranks have different batches, but GradientSync needs the whole batch on each. "
                "Leave out any DistributedSampler, and shuffle with one seed on all ranks"
            )

    def backward(
        self,
        loss_of: Callable[..., torch.Tensor],
        *batch: torch.Tensor,
        divisor: float | None = None,
    ) -> float:
        """Replaces every parameter's `grad` by that of the whole batch, and returns its loss.

        Every rank passes the same `batch`, whose tensors have a row for each sample. `loss_of` gets
        some of those rows, and returns the plain mean of their losses. With a `divisor`, such as
        the batch's number of tokens, it returns their sum instead.
        """
        self._check(batch)
        if list(map(id, self._trained().values())) != list(map(id, self._parameters)):
            self._lay_out()  # A parameter has been frozen or set free.
        samples = len(batch[0])
        seeds = torch.randint(2**62, (self._micro_batches,), generator=self._seeds).tolist()

        def compute(piece: int, out: Any) -> None:
            *gradients, loss_out, used = torch.from_numpy(out).zero_().split(self._lengths)
            begin, end = (samples * i // self._micro_batches for i in (piece, piece + 1))
            if begin == end:
                return
            # So that dropout depends on the piece, and not on the rank that has it.
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seeds[piece])
                weight = (end - begin) / samples if divisor is None else 1 / float(divisor)
                loss = loss_of(*(tensor[begin:end] for tensor in batch)) * weight
                found = torch.autograd.grad(loss, self._parameters, allow_unused=True)
            loss_out.copy_(loss.detach())
            for i, gradient in enumerate(found):
                if gradient is not None:
                    gradients[i].view_as(gradient).copy_(gradient.to_dense())
                    used[i] = 1

        total = torch.empty(sum(self._lengths), dtype=torch.float32)
        self._sync.sum(compute, total.numpy())
        *gradients, loss, used = total.split(self._lengths)
        is_used = used.tolist()
        for i, parameter in enumerate(self._parameters):
            parameter.grad = gradients[i].view_as(parameter) if is_used[i] else None
        return float(loss)


def group_of(group: Any) -> _core.Group:
    """The Lockstep group behind a process group, or by default that of all ranks."""
    if isinstance(group, ProcessGroup):
        return group.group
    if isinstance(group, _core.Group):
        return group
    if group is None and (job := Job.current()):
        return job.world
    backend = f', and not "{dist.get_backend(group)}"' if dist.is_initialized() else ""
    raise Error(f'this needs a process group of the backend "lockstep"{backend}')
