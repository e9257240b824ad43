"""Train a two-tower recommender that uses the other items of the batch as negatives."""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.nn.functional import all_gather
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BUG = os.environ.get("BUG", "")
USERS, ITEMS, GLOBAL_BATCH, EPOCHS = 200, 300, 32, 3


class TwoTower(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.user = nn.Sequential(nn.Embedding(USERS, width), nn.Linear(width, width))
        self.item = nn.Sequential(nn.Embedding(ITEMS, width), nn.Linear(width, width))

    def forward(self, users, items):
        return F.normalize(self.user(users), dim=1), F.normalize(self.item(items), dim=1)


def make_clicks():
    generator = torch.Generator().manual_seed(11)
    tastes = torch.randn(USERS, 4, generator=generator)
    traits = torch.randn(ITEMS, 4, generator=generator)
    users = torch.randperm(USERS, generator=generator)[:128]
    items = torch.multinomial((tastes[users] @ traits.T).softmax(1), 1, generator=generator)
    return TensorDataset(users, items.squeeze(1))


def gather_items(vectors):
    if BUG == "gather_without_gradient":
        parts = [torch.empty_like(vectors) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, vectors.detach())
        parts[dist.get_rank()] = vectors
        return torch.cat(parts)
    return torch.cat(all_gather(vectors))


def main():
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    # The seeds differ, but DDP copies rank 0's weights to the other ranks.
    torch.manual_seed(100 + rank)
    model = DistributedDataParallel(TwoTower())
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.05, initial_accumulator_value=0.1)

    clicks = make_clicks()
    sampler = DistributedSampler(clicks, seed=100 + rank if BUG == "sampler_seed" else 100)
    loader = DataLoader(clicks, batch_size=GLOBAL_BATCH // world, sampler=sampler)

    for epoch in range(EPOCHS):
        if BUG != "no_set_epoch":
            sampler.set_epoch(epoch)
        total = torch.zeros(())
        for users, items in loader:
            user_vectors, item_vectors = model(users, items)
            scores = user_vectors @ gather_items(item_vectors).T / 0.2
            loss = F.cross_entropy(scores, torch.arange(len(users)) + rank * len(users))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        dist.all_reduce(total)
        if rank == 0:
            print(f"epoch {epoch}: loss {total / world / len(loader):.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
