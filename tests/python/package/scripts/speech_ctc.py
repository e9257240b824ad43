"""Train a small CTC phoneme recogniser with gradient accumulation."""

import contextlib
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, DistributedSampler

BUG = os.environ.get("BUG", "")
MELS, PHONEMES, ACCUMULATE, UTTERANCES_PER_STEP = 12, 9, 2, 16


class Utterances(Dataset):
    def __init__(self):
        self.sounds = torch.randn(PHONEMES, MELS, generator=torch.Generator().manual_seed(0))

    def __len__(self):
        return 64

    def __getitem__(self, index):
        generator = torch.Generator().manual_seed(1 + index)
        length = int(torch.randint(2, 11, (), generator=generator))
        text = torch.randint(1, PHONEMES, (length,), generator=generator)
        frames = self.sounds[text].repeat_interleave(3, dim=0)
        return frames + 0.3 * torch.randn(frames.shape, generator=generator), text


def collate(utterances):
    audio, text = zip(*utterances, strict=False)
    lengths = [torch.tensor([len(row) for row in rows]) for rows in (audio, text)]
    return pad_sequence(audio, batch_first=True), pad_sequence(text, batch_first=True), *lengths


class Recogniser(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(MELS, 24, batch_first=True)
        self.output = nn.Linear(24, PHONEMES)

    def forward(self, audio):
        return self.output(self.rnn(audio)[0]).log_softmax(-1).transpose(0, 1)


dist.init_process_group("gloo")
world = dist.get_world_size()
torch.manual_seed(3)
model = nn.parallel.DistributedDataParallel(Recogniser())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, nesterov=True)
corpus = Utterances()
sampler = DistributedSampler(corpus)
loader = DataLoader(
    corpus, UTTERANCES_PER_STEP // ACCUMULATE // world, sampler=sampler, collate_fn=collate
)

for epoch in range(2):
    sampler.set_epoch(epoch)
    batches = iter(loader)
    for _ in range(len(loader) // ACCUMULATE):
        window = [next(batches) for _ in range(ACCUMULATE)]
        phonemes = sum(batch[3].sum() for batch in window)
        if BUG == "local_phoneme_count":
            phonemes *= world
        else:
            dist.all_reduce(phonemes)
        for index, batch in enumerate(window):
            audio, text, audio_lengths, text_lengths = batch
            sync = index == (0 if BUG == "sync_first_micro_batch" else ACCUMULATE - 1)
            with contextlib.nullcontext() if sync else model.no_sync():
                loss = F.ctc_loss(model(audio), text, audio_lengths, text_lengths, reduction="sum")
                # DDP divides the gradient by the number of ranks, so multiply to get a sum.
                factor = 1 if BUG == "divided_twice" else world
                (loss * factor / phonemes).backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        optimizer.zero_grad()
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: gradient norm {norm:.6f}")
dist.destroy_process_group()
