"""GPTs go to Hugging Face's transformers, and come from it."""

import contextlib
import os
import subprocess
import sys
import unittest

from common import ROOT, WithFolder, main, need, run_sample, train

need("torch", "transformers", "numpy")

import numpy as np  # noqa: E402
import torch  # noqa: E402
from gpt2_reference import AWKWARD_TEXTS, greedy_text, mean_loss  # noqa: E402
from transformers import AutoTokenizer, GPT2LMHeadModel  # noqa: E402

TINY = ROOT / "tests/trainers/samples/tiny-gpt2"
TEXT = "\n".join(AWKWARD_TEXTS) * 3


class Transformers(WithFolder):
    def setUp(self):
        super().setUp()
        self.text = self.folder / "text.txt"
        self.text.write_text(TEXT)

    def expect_the_same(self, folder, context):
        model, problems = GPT2LMHeadModel.from_pretrained(folder, output_loading_info=True)
        self.assertFalse(problems["missing_keys"] or problems["mismatched_keys"])
        tokenizer = AutoTokenizer.from_pretrained(folder)
        tokens = tokenizer.encode(TEXT)
        np.save(self.folder / "tokens.npy", tokens)
        flags = f"--init {folder} --context {context} --evaluate"
        ours, theirs = train(f"{flags} {self.text}"), mean_loss(model, tokens, context)
        print(f"{folder}: loss {ours['test_loss']:.6f}, and {theirs:.6f} in transformers")
        self.assertAlmostEqual(ours["test_loss"], theirs, delta=1e-4)
        # Other tokens would not give the same bits.
        self.assertEqual(ours, train(f"{flags} {self.folder}/tokens.npy"))
        for prompt in ["The naïve café", "Emoji 🙂🙂", "Runs   of    spaces"]:
            command = [sys.argv[1], "--init", folder, "--prompt", prompt]
            written = subprocess.check_output(
                [*command, "--generate", "30", "--temperature", "0"], timeout=120
            )
            self.assertEqual(written.decode(), greedy_text(model, tokenizer, prompt, 30) + "\n")

    def test_a_run_on_characters_loads(self):
        small = "--model gpt --layers 2 --width 64 --total-steps 60"
        train(f"{small} --data {self.text} --out {self.folder}/run")
        self.expect_the_same(self.folder / "run", 64)

    def test_the_manuals_lines_score_each_character(self):
        train(f"--model gpt --data {self.text} --steps 1 --out {self.folder}/poet")
        with contextlib.chdir(self.folder):
            logits = run_sample("models.md", "from_pretrained")["logits"]
        self.assertEqual(logits.shape, (1, len("The night"), len(set(TEXT))))

    def test_a_fine_tuned_run_loads(self):
        train(f"--init {TINY} --data {self.text} --context 9 --steps 5 --out {self.folder}/run")
        self.expect_the_same(self.folder / "run", 64)

    @unittest.skipUnless(os.getenv("LOCKSTEP_TEST_GPT2"), "set LOCKSTEP_TEST_GPT2 to its folder")
    def test_the_real_gpt2(self):
        self.expect_the_same(os.environ["LOCKSTEP_TEST_GPT2"], 256)

    def test_ten_steps_of_the_recipe_match(self):
        # With one window's worth of tokens, every batch is that window.
        tokens = torch.randint(300, (1, 33), generator=torch.Generator().manual_seed(0))
        np.save(data := self.folder / "tokens.npy", tokens.numpy())
        train(
            f"--init {TINY} --data {data} --test-data {data} --context 32 --dropout 0 --lr 0.003 "
            f"--total-steps 10 --world-size 3 --out {self.folder}/run"
        )
        model = GPT2LMHeadModel.from_pretrained(TINY)
        groups = [
            {"params": [p for p in model.parameters() if p.dim() == axes], "weight_decay": decay}
            for axes, decay in [(1, 0), (2, 0.1)]
        ]
        optimizer = torch.optim.AdamW(groups, 0.003, (0.9, 0.99))
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10, 0.0003)
        for _ in range(10):
            optimizer.zero_grad()
            model(tokens, labels=tokens).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            schedule.step()
        ours = GPT2LMHeadModel.from_pretrained(self.folder / "run")
        torch.testing.assert_close(ours(tokens).logits, model(tokens).logits, rtol=0, atol=1e-3)
        self.assertEqual(ours.config.attn_pdrop, 0)


main()
