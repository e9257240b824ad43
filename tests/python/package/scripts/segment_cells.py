"""Segment cells in partly labelled images, with batch statistics shared by all ranks."""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.nn.functional import all_reduce
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BUG = os.environ.get("BUG", "")
UNLABELLED = 255


class SharedBatchNorm(nn.BatchNorm2d):
    """Stands in for nn.SyncBatchNorm, which needs a GPU."""

    def forward(self, x):
        if not self.training or BUG == "local_batch_norm":
            return super().forward(x)
        count = x[:, 0].numel() * dist.get_world_size()
        mean = all_reduce(x.sum((0, 2, 3))) / count
        centred = x - mean[:, None, None]
        variance = all_reduce(centred.square().sum((0, 2, 3))) / count
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum)
        gain = self.weight * (variance + self.eps).rsqrt()
        return centred * gain[:, None, None] + self.bias[:, None, None]


def make_images(count, seed):
    generator = torch.Generator().manual_seed(seed)
    field = F.interpolate(torch.randn(count, 1, 4, 4, generator=generator), 12, mode="bilinear")
    masks = (field[:, 0] > 0).long()
    coverage = 0.1 + 0.9 * torch.rand(count, 1, 1, generator=generator)
    masks[torch.rand(masks.shape, generator=generator) > coverage] = UNLABELLED
    return TensorDataset(field + 0.4 * torch.randn(field.shape, generator=generator), masks)


@torch.no_grad()
def evaluate(network, images):
    network.eval()
    share = range(dist.get_rank(), len(images), dist.get_world_size())
    if BUG == "padded_test_set":
        share = DistributedSampler(images, shuffle=False)
    counts = torch.zeros(2)
    for image, mask in DataLoader(images, batch_size=4, sampler=share):
        counts[0] += (network(image).argmax(1) == mask).sum()
        counts[1] += (mask != UNLABELLED).sum()
    dist.all_reduce(counts)
    return counts[0] / counts[1]


def main():
    dist.init_process_group("gloo")
    world = dist.get_world_size()
    torch.manual_seed(5)
    network = nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1, bias=False),
        SharedBatchNorm(8),
        nn.ReLU(),
        nn.Conv2d(8, 2, 3, padding=1),
    )
    model = nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-4)
    train, test = make_images(48, seed=1), make_images(21, seed=2)
    sampler = DistributedSampler(train)
    for epoch in range(2):
        model.train()
        sampler.set_epoch(epoch)
        for image, mask in DataLoader(train, batch_size=16 // world, sampler=sampler):
            pixels = (mask != UNLABELLED).sum().float()
            if BUG != "mean_per_rank":
                dist.all_reduce(pixels)
                pixels /= world
            loss = F.cross_entropy(model(image), mask, ignore_index=UNLABELLED, reduction="sum")
            optimizer.zero_grad()
            (loss / pixels).backward()
            optimizer.step()
        accuracy = evaluate(network, test)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: pixel accuracy {accuracy:.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
