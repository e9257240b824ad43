"""Pretrain a tiny causal language model with FSDP2, a warm-up and a cosine decay."""

import argparse
import math
import os

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

BUG = os.environ.get("BUG", "")
VOCAB, CONTEXT, WIDTH, SEQUENCES, WARMUP, STEPS = 48, 16, 32, 8, 3, 8


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCAB, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 64, 0.0, batch_first=True) for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, VOCAB, bias=False)

    def forward(self, ids):
        x = self.tokens(ids) + self.positions(torch.arange(CONTEXT))
        for block in self.blocks:
            x = block(x, nn.Transformer.generate_square_subsequent_mask(CONTEXT), is_causal=True)
        return self.head(x)


def learning_rate(step):
    return 3e-3 * min((step + 1) / WARMUP, 0.55 + 0.45 * math.cos(math.pi * step / STEPS))


def main(args):
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    mesh = dist.device_mesh.init_device_mesh("cpu", (world,))
    stream = np.random.default_rng(4).integers(1, 5, STEPS * SEQUENCES * (CONTEXT + 1)).cumsum()
    rows = torch.from_numpy(stream % VOCAB).view(-1, CONTEXT + 1)
    torch.manual_seed(1234)
    model = LanguageModel()
    for module in [*model.blocks, model]:
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), weight_decay=0.1)
    folder = os.environ.get("CKPT", "checkpoints")

    def snapshot(step):
        weights, moments = get_state_dict(model, optimizer)
        return {"weights": weights, "moments": moments, "step": step}

    start = 0
    if args.load:
        state = snapshot(0)
        dcp.load(state, checkpoint_id=folder)
        set_state_dict(
            model, optimizer, model_state_dict=state["weights"], optim_state_dict=state["moments"]
        )
        start = state["step"]
    cursor = 0 if BUG == "data_restarts" else start * SEQUENCES
    for step in range(start, args.exit_at or STEPS):
        batch = rows[cursor + rank : cursor + SEQUENCES : world]
        cursor += SEQUENCES
        optimizer.param_groups[0]["lr"] = learning_rate(step)
        loss = nn.functional.cross_entropy(model(batch[:, :-1]).transpose(1, 2), batch[:, 1:])
        loss.backward()
        if BUG == "shard_norm":
            shards = [p.grad.to_local() for p in model.parameters()]
            norm = nn.utils.get_total_norm(shards)
            for shard in shards:
                shard.mul_((0.5 / (norm + 1e-6)).clamp(max=1))
        else:
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
        if rank == 0:
            print(f"step {step}: loss on rank 0 {loss.item():.6f}")
    if args.exit_at:
        dcp.save(snapshot(args.exit_at), checkpoint_id=folder)
    dist.destroy_process_group()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--exit-at", type=int, help="save and exit after this many steps")
parser.add_argument("--load", action="store_true", help="go on from the checkpoint")
main(parser.parse_args())
