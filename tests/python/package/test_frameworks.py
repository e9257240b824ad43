"""Ordinary scripts give Gloo's weights under --replace-gloo, and lockstep-check judges them.

`./dev frameworks` runs these.
"""

import re
import sys
import textwrap

import pytest
from test_replace_gloo import COMPILE, PIPELINE, assert_same_as_on_gloo

from lockstep.check._check import check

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


# Each of these prints figures by which a finding is confirmed without the checker.
PADDED_TRAINER = """
    import copy, os, sys, torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    torch.manual_seed(0)
    config = GPT2Config(vocab_size=32, n_positions=16, n_embd=16, n_layer=1, n_head=2)
    config.update(dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0))
    model = GPT2LMHeadModel(config)
    rows = [torch.randint(1, 32, (int(n),)) for n in torch.randint(3, 16, (32,))]

    def collate(rows):
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return {"input_ids": ids, "labels": ids.masked_fill(ids == 0, -100)}

    settings = TrainingArguments(
        "out", use_cpu=True, per_device_train_batch_size=4 // int(os.environ["WORLD_SIZE"]),
        gradient_accumulation_steps=2, num_train_epochs=2, remove_unused_columns=False,
        optim="sgd", learning_rate=1.0, average_tokens_across_devices="--wrong" not in sys.argv,
    )
    trainer = Trainer(model, settings, collate, rows)
    test = list(torch.randint(1, 32, (21 if "--wrong" in sys.argv else 16, 8)))
    if "--test-first" in sys.argv:
        trainer.evaluate(test)
    else:
        untrained = Trainer(copy.deepcopy(model), settings, collate)
        print("before", untrained.evaluate(test)["eval_loss"])
    trainer.train()
    print("after", model.transformer.wpe.weight.norm().item())
"""

PADDED_ACCELERATE = """
    import sys, torch
    from accelerate import Accelerator
    from torch.utils.data import DataLoader

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    torch.manual_seed(0)
    model, rows = torch.nn.Linear(4, 1), torch.randn(64, 4)
    model, optimizer, loader, test = accelerator.prepare(
        model, torch.optim.Adam(model.parameters()), DataLoader(rows, 4), DataLoader(rows[:21], 4)
    )
    gather = accelerator.gather if "--wrong" in sys.argv else accelerator.gather_for_metrics
    with torch.no_grad():
        print("before", torch.cat([gather(model(x).square()) for x in test]).mean().item())
    for x in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(x).square().mean())
            optimizer.step()
            optimizer.zero_grad()
    accelerator.end_training()
"""

PADDED_LIGHTNING = """
    import lightning, os, sys, torch
    from torch.utils.data import DataLoader

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, x):
            return self.layer(x).square().mean()

        def validation_step(self, x):
            self.log("loss", self.layer(x).square().mean(), sync_dist=True, prog_bar=True)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    lightning.seed_everything(0)
    model, rows, ranks = Model(), torch.randn(64, 4), int(os.environ["WORLD_SIZE"])
    test = DataLoader(rows[: 21 if "--wrong" in sys.argv else 16], 4)
    trainer = lightning.Trainer(accelerator="cpu", devices=ranks, max_epochs=2)
    if "--figures" in sys.argv:
        print("before", trainer.validate(model, test)[0]["loss"])
    trainer.fit(model, DataLoader(rows, 4, shuffle=True), test)
"""


@pytest.mark.parametrize("flags", [[], ["--wrong"]])
@pytest.mark.parametrize("name", ["PADDED_TRAINER", "PADDED_ACCELERATE", "PADDED_LIGHTNING"])
def test_lockstep_check_finds_what_differs_from_one_process(start, tmp_path, name, flags):
    (script := tmp_path / "train.py").write_text(textwrap.dedent(globals()[name]))
    report = check([sys.executable, script, *flags], ranks=2)
    assert flags or {"gradient", "update"} <= set(report.checked), str(report)

    one, two = (start(script, "--figures", *flags, ranks=n).finish()[1] for n in (1, 2))
    differing = []
    for kind, word in (("weight", "after"), ("evaluation", "before")):
        if a := re.search(rf"{word} (\d+\.\d+)", one):
            b = re.search(rf"{word} (\d+\.\d+)", two)
            differing += [kind] * (float(a[1]) != pytest.approx(float(b[1]), rel=1e-5))
    assert [finding.kind for finding in report.findings] == differing, str(report)
    assert bool(differing) == bool(flags)


def test_lockstep_check_finds_that_a_trainer_that_has_evaluated_does_not_sum(start, tmp_path):
    """A real bug of transformers 5.27: after evaluate(), train() leaves the model out of DDP."""
    (script := tmp_path / "train.py").write_text(textwrap.dedent(PADDED_TRAINER))
    report = check([sys.executable, script, "--test-first"], ranks=2)
    assert [finding.kind for finding in report.findings] == ["replicas"]
    assert len(set(re.findall(r"after (\d\.\d+)", start(script, "--test-first").finish()[1]))) == 2
