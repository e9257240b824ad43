"""Distil a frozen teacher into a small student, averaging the gradients by hand."""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

BUG = os.environ.get("BUG", "")
SAMPLES, BATCH, EPOCHS, TEMPERATURE, MAX_NORM = 128, 32, 2, 2.0, 0.25

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(21)
inputs = torch.randn(SAMPLES, 20) * 3
teacher = nn.Sequential(nn.Linear(20, 48), nn.BatchNorm1d(48), nn.ReLU(), nn.Linear(48, 6))
# In evaluation mode BatchNorm uses its stored statistics, so the ranks need not share any.
teacher.eval().requires_grad_(False)
student = nn.Sequential(nn.Linear(20, 16), nn.GELU(), nn.Dropout(0.1), nn.Linear(16, 6))
# The adapter maps the student's features to the teacher's. Only training needs it.
adapter = nn.Linear(16, 48)
trainable = [*student.parameters(), *adapter.parameters()]
optimizer = torch.optim.SGD(trainable, lr=0.2, momentum=0.9)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * SAMPLES // BATCH)
shuffler = torch.Generator().manual_seed(22)
if BUG != "same_dropout":
    torch.manual_seed(23 + rank)


def average_gradients(parameters):
    gradients = [parameter.grad for parameter in parameters]
    flat = torch.cat([gradient.flatten() for gradient in gradients]) / world
    dist.all_reduce(flat)
    for gradient, part in zip(gradients, flat.split([g.numel() for g in gradients]), strict=False):
        gradient.copy_(part.view_as(gradient))


def distillation_loss(x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        teacher_features = teacher[:-1](x)
        teacher_logits = teacher[-1](teacher_features)
        features = student[:-1](x)
        logits, adapted = student[-1](features), adapter(features)
    soft = F.kl_div(
        F.log_softmax(logits.float() / TEMPERATURE, dim=1),
        F.softmax(teacher_logits.float() / TEMPERATURE, dim=1),
        reduction="batchmean",
    )
    return TEMPERATURE**2 * soft + F.mse_loss(adapted.float(), teacher_features.float())


for epoch in range(EPOCHS):
    for indices in torch.randperm(SAMPLES, generator=shuffler).split(BATCH):
        loss = distillation_loss(inputs[indices[rank::world]])
        optimizer.zero_grad()
        loss.backward()
        if BUG == "clip_first":
            nn.utils.clip_grad_norm_(trainable, MAX_NORM)
        average_gradients(student.parameters() if BUG == "adapter_left_out" else trainable)
        if BUG != "clip_first":
            nn.utils.clip_grad_norm_(trainable, MAX_NORM)
        optimizer.step()
        scheduler.step()
    # The backward pass is over, so this sum changes only what is printed.
    logged = loss.detach()
    dist.all_reduce(logged)
    if rank == 0:
        print(f"epoch {epoch}: last loss {logged / world:.6f}")

dist.destroy_process_group()
