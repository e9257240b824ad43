"""Ordinary scripts give Gloo's weights under --replace-gloo. `./dev frameworks` runs these."""

import pytest
from test_replace_gloo import COMPILE, PIPELINE, assert_same_as_on_gloo

TRAINER = """
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=2))
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (34, 8))]
    settings = TrainingArguments(
        "out", use_cpu=True, per_device_train_batch_size=2, gradient_accumulation_steps=2,
        num_train_epochs=1, save_steps=2, eval_strategy="epoch",
    )
    trainer = Trainer(model, settings, train_dataset=rows, eval_dataset=rows[:5])
    trainer.train()
    trainer.train(resume_from_checkpoint="out/checkpoint-2")
    show("weights", model)
"""

ACCELERATE = """
    import torch
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    loader = torch.utils.data.DataLoader(torch.randn(34, 4), batch_size=4, shuffle=True)
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.Adam(model.parameters()), loader
    )
    for rows in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(rows).square().mean())
            optimizer.step()
            optimizer.zero_grad()
    assert sum(len(accelerator.gather_for_metrics(rows)) for rows in loader) == 34
    accelerator.save_state("out")
    show("weights", model)
    accelerator.end_training()
"""

LIGHTNING = """
    import lightning, torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, rows):
            loss = self.layer(rows).square().mean()
            self.log("loss", loss, sync_dist=True, on_epoch=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    lightning.seed_everything(0)
    model = Model()
    loader = torch.utils.data.DataLoader(torch.randn(32, 4), batch_size=4, num_workers=1)
    lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2).fit(model, loader)
    show("weights", model)
"""


@pytest.mark.parametrize("name", ["TRAINER", "ACCELERATE", "LIGHTNING"])
def test_a_framework(start, name):
    assert_same_as_on_gloo(start, globals()[name], ["weights"])


def test_inductor(start, tmp_path):
    ways = ["around", "inside", "collective"]
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    assert_same_as_on_gloo(start, COMPILE, ways, "inductor", *ways, **cache)


def test_every_pipeline_schedule(start):
    names = "GPipe 1F1B Interleaved1F1B LoopedBFS InterleavedZeroBubble ZBVZeroBubble DualPipeV"
    assert_same_as_on_gloo(start, PIPELINE, names.split(), *names.split())
