"""The shortest job in PyTorch, for timing torchrun's start and exit."""

import torch

torch.distributed.init_process_group("gloo")
torch.distributed.barrier()
torch.distributed.destroy_process_group()
