"""The Llama of pytorch_models.py, divided among the ranks in one of PyTorch's ways.

It runs under torchrun, and takes the trainer's flags. Every layout starts from the same weights
and sees the same batches. Only the pipeline cuts a batch into micro-batches.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from pytorch_models import COLD_STEPS, Llama, loss_of, text_task
from pytorch_training import join_job, leave_job
from torch import Tensor, nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.utils import clip_grad_norm_, clip_grads_with_norm_, get_total_norm

# Takes a whole batch's inputs and targets, and leaves clipped gradients in this rank's weights.
# It returns this rank's term of the loss, so the sum over the ranks is the batch's loss.
Step = Callable[[Tensor, Tensor], Tensor]
Layout = tuple[list[nn.Parameter], Step]


def divide_batch(network: nn.Module) -> Layout:
    weights, rank, ranks = list(network.parameters()), dist.get_rank(), dist.get_world_size()

    def step(inputs: Tensor, targets: Tensor) -> Tensor:
        loss = loss_of(network, inputs.chunk(ranks)[rank], targets.chunk(ranks)[rank])
        loss.backward()
        clip_grad_norm_(weights, 1, foreach=True)
        return loss / ranks

    return weights, step


def ddp(llama: Llama, _micro_batches: int) -> Layout:
    return divide_batch(nn.parallel.DistributedDataParallel(llama, gradient_as_bucket_view=True))


def fsdp(llama: Llama, _micro_batches: int) -> Layout:
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    for module in [*llama.blocks, llama]:
        fully_shard(module, mesh=mesh)
    return divide_batch(llama)


def clip_divided(weights: list[nn.Parameter], whole: list[Tensor], divided: list[Tensor]) -> None:
    """Every rank has the gradients in `whole`, and only this rank has those in `divided`."""
    square = get_total_norm(divided, foreach=True) ** 2
    dist.all_reduce(square)
    norm = (square + get_total_norm(whole, foreach=True) ** 2).sqrt()
    # One foreach call cannot take both DTensors and plain tensors.
    for kind in {type(weight) for weight in weights}:
        clip_grads_with_norm_([w for w in weights if type(w) is kind], 1, norm, foreach=True)


def tensor_parallel(llama: Llama, _micro_batches: int) -> Layout:
    ranks = dist.get_world_size()
    mesh = dist.init_device_mesh("cpu", (ranks,))
    for block in llama.blocks:
        # The products stay fused, since separate ones would each need an all-reduce in the backward
        # pass. So their rows are reordered, to give each rank its share of every part.
        for linear, parts in [(block.to_parts[1], 3), (block.widen[1], 2)]:
            rows = linear.weight.detach().unflatten(0, (parts, ranks, -1))
            linear.weight = nn.Parameter(rows.transpose(0, 1).flatten(0, 2))
        block.heads //= ranks
        plan = {"to_parts.1": ColwiseParallel(), "from_heads": RowwiseParallel()}
        plan |= {"widen.1": ColwiseParallel(), "narrow": RowwiseParallel()}
        parallelize_module(block, mesh, plan)
    weights = list(llama.parameters())

    def step(inputs: Tensor, targets: Tensor) -> Tensor:
        loss = loss_of(llama, inputs, targets)
        loss.backward()
        whole = [w.grad for w in weights if not isinstance(w, DTensor)]
        clip_divided(weights, whole, [w.grad.to_local() for w in weights if isinstance(w, DTensor)])
        return loss / ranks

    return weights, step


class Stage(nn.Module):
    """PyTorch's pipeline cannot tie weights across stages, so the head is not tied here.

    It starts as a copy of the embedding. That spares PyTorch the sum of their two gradients.
    """

    def __init__(self, llama: Llama, rank: int, ranks: int) -> None:
        super().__init__()
        head = nn.Linear(llama.tokens.embedding_dim, llama.tokens.num_embeddings, False)
        head.load_state_dict(llama.tokens.state_dict())
        layers, self.turn = len(llama.blocks), llama.turn
        self.first = llama.tokens if rank == 0 else nn.Identity()
        self.blocks = llama.blocks[layers * rank // ranks : layers * (rank + 1) // ranks]
        self.last = nn.Sequential(llama.norm, head) if rank == ranks - 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        for block in self.blocks:
            x = block(x, self.turn)
        return self.last(x)


def pipeline(llama: Llama, micro_batches: int) -> Layout:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    stage = PipelineStage(Stage(llama, rank, ranks), rank, ranks, torch.device("cpu"))
    schedule = Schedule1F1B(
        stage, micro_batches, lambda x, y: nn.functional.cross_entropy(x.flatten(0, 1), y.flatten())
    )
    weights = list(stage.submod.parameters())

    def step(inputs: Tensor, targets: Tensor) -> Tensor:
        losses: list[Tensor] = []
        arguments = [inputs] if stage.is_first else []
        schedule.step(*arguments, target=targets, losses=losses, return_outputs=False)
        clip_divided(weights, [], [weight.grad for weight in weights])
        return sum(losses, torch.zeros(())) / micro_batches

    return weights, step


LAYOUTS = {"ddp": ddp, "fsdp": fsdp, "tensor": tensor_parallel, "pipeline": pipeline}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("layout", choices=LAYOUTS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--total-steps", dest="steps", type=int, required=True)
    for flag in ("layers", "heads", "width", "context", "batch-size", "micro-batches"):
        parser.add_argument(f"--{flag}", type=int, required=True)
    parser.set_defaults(model="llama", init=None)
    args = parser.parse_args()
    device = join_job(wants_gpu=False)
    torch.manual_seed(0)
    task = text_task(args, device)
    batches = torch.randint(len(task.inputs), (args.steps, args.batch_size))
    weights, step = LAYOUTS[args.layout](task.network, args.micro_batches)

    # Dividing the model has replaced weights that the task's optimiser held. A fused step cannot
    # mix DTensors with plain tensors, so each kind has its own groups.
    groups = [
        {"params": [w for w in weights if type(w) is kind and w.dim() == axes], "weight_decay": x}
        for kind in (nn.Parameter, DTensor)
        for axes, x in [(1, 0), (2, 0.1)]
    ]
    optimizer = torch.optim.AdamW(groups, betas=task.optimizer.defaults["betas"], fused=True)
    for number, batch in enumerate(batches):
        if number == COLD_STEPS:
            began = time.monotonic()
        loss = step(task.inputs[batch], task.targets[batch]).detach()
        for group in optimizer.param_groups:
            group["lr"] = task.rate_at(number)
        optimizer.step()
        optimizer.zero_grad()
    speed = batches[COLD_STEPS:].numel() * args.context / (time.monotonic() - began)
    dist.all_reduce(loss)
    leave_job(device, {"tokens_per_second": speed, "last_loss": float(loss)})


if __name__ == "__main__":
    main()
