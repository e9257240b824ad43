"""A plain PyTorch loop that ends with the same weights at any world size.

lockstep-run -n 3 python same_bits.py
"""

import hashlib

import torch
import torch.distributed as dist
from torch import nn

import lockstep.torch

dist.init_process_group("lockstep")
torch.manual_seed(0)
x = torch.randn(1000, 20)
y = (x[:, 0] * x[:, 1] > 0).long()
model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 2))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
sync = lockstep.torch.GradientSync(model)


def mean_loss(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(model(inputs), labels)


for _ in range(10):
    for rows in torch.randperm(len(x)).split(142):  # Every rank has the whole batch.
        loss = sync.backward(mean_loss, x[rows], y[rows])
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

if dist.get_rank() == 0:
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    print(f"loss {loss:.4f}, digest {hashlib.sha256(weights.tobytes()).hexdigest()[:16]}")
