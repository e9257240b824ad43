"""What lockstep-check's recording costs in a step of GPT-2, beside the same step without it.

PYTHONPATH=build/python .cache/python-tests/bin/python bench/check_cost.py
"""

import re
import resource
import statistics
import subprocess
import sys
import time

from lockstep import _programs
from lockstep.check._record import Settings
from lockstep.check._runs import runner


def train() -> None:
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(GPT2LMHeadModel(GPT2Config()))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    seconds = []
    for _ in range(7):
        start = time.monotonic()
        tokens = torch.randint(50257, (1, 64))
        model(tokens, labels=tokens).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.monotonic() - start)
    if torch.distributed.get_rank() == 0:
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"median step {statistics.median(seconds[1:]):.2f} s, peak memory {memory} MiB")


def compare() -> None:
    command = [sys.executable, __file__, "--train"]
    launcher = [str(_programs.FOLDER / "lockstep-run"), "-n", "2"]
    for _ in range(2):
        plain = subprocess.check_output(launcher + command, text=True, stderr=subprocess.STDOUT)
        print("plain  ", *re.findall("median step.*", plain), flush=True)
        with runner(120, lambda text: None) as runs:
            watched = runs.run("watching", command, 2, Settings(steps=8)).output
        print("watched", *re.findall("median step.*", watched), flush=True)


if __name__ == "__main__":
    train() if "--train" in sys.argv else compare()
