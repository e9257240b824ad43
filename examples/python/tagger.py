"""Tags the words of padded sentences. The usual loss is wrong on several ranks.

lockstep-check -n 2 python tagger.py [--fixed]
"""

import sys

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
torch.manual_seed(0)
words = torch.randint(20, (64, 12))
is_padding = torch.arange(12) >= torch.randint(2, 13, (64, 1))
sentences = TensorDataset(words, (words % 3).masked_fill(is_padding, -100))
sampler = DistributedSampler(sentences)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Embedding(20, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=1.0)

for epoch in range(2):
    sampler.set_epoch(epoch)
    for words, tags in DataLoader(sentences, 4, sampler=sampler):
        scores = model(words).transpose(1, 2)
        if "--fixed" in sys.argv:
            dist.all_reduce(tokens := (tags >= 0).sum())
            # DDP divides the sum of the ranks' gradients by their number.
            loss = cross_entropy(scores, tags, reduction="sum") * dist.get_world_size() / tokens
        else:
            loss = cross_entropy(scores, tags)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
