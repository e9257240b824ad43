"""GPTs go to Hugging Face's transformers, and come from it."""

import contextlib
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import unittest

from common import ROOT, WithFolder, edit, main, need, run_sample, train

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

    def copy_of_tiny(self):
        """With room for a few added tokens."""
        folder = self.folder / "copy"
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(TINY, folder)
        torch.manual_seed(0)
        model = GPT2LMHeadModel.from_pretrained(TINY)
        model.resize_token_embeddings(320, mean_resizing=False)
        model.save_pretrained(folder)
        return folder

    def expect_the_same_tokens(self, folder, text):
        self.text.write_text(text)
        np.save(self.folder / "tokens.npy", AutoTokenizer.from_pretrained(folder).encode(text))
        flags = f"--init {folder} --context 1 --evaluate"
        self.assertEqual(train(f"{flags} {self.text}"), train(f"{flags} {self.folder}/tokens.npy"))

    def test_each_setting_of_a_tokenizer_gives_their_tokens(self):
        def template(tokenizer):
            end = {"SpecialToken": {"id": "end", "type_id": 0}}
            parts = [end, {"Sequence": {"id": "A", "type_id": 0}}, end]
            tokenizer["post_processor"] = {
                "type": "TemplateProcessing",
                "single": parts,
                "pair": parts,
                "special_tokens": {"end": {"id": "end", "ids": [0], "tokens": ["end"]}},
            }

        def no_merges(tokenizer):
            tokenizer["model"].update(ignore_merges=True, merges=tokenizer["model"]["merges"][:3])

        generic = {"tokenizer_class": "PreTrainedTokenizerFast"}
        added = {"<ask>": 314, "sk> <": 315}
        listed = {"314": {"content": "<ask>"}, "315": {"content": "sk> <", "special": True}}
        # What to put in each file. None removes the file, and a function changes it.
        cases = [
            {"tokenizer": template},
            {"tokenizer": no_merges, "tokenizer_config": generic},
            {"tokenizer": None, "added_tokens": added},
            {"added_tokens": added, "special_tokens_map": {"pad_token": "sk> <"}},
            {"tokenizer_config": {"added_tokens_decoder": listed}},
            {"tokenizer_config": {"pad_token": "<reply>", "additional_special_tokens": ["<ask>"]}},
            {"special_tokens_map": {"sep_token": {"content": "<ask>"}, "mask_token": "he"}},
            {"tokenizer_config": {"add_prefix_space": True}},
            {"tokenizer_config": {"add_bos_token": True}},
            {"tokenizer": None, "tokenizer_config": {"add_bos_token": True, "add_eos_token": True}},
            {"tokenizer": lambda tokenizer: tokenizer.update(added_tokens=[])},
        ]
        for case in cases:
            with self.subTest(case):
                folder = self.copy_of_tiny()
                for name, content in case.items():
                    file = folder / f"{name}.json"
                    if content is None:
                        file.unlink()
                    elif callable(content):
                        edit(file, content)
                    else:
                        file.write_text(json.dumps(content))
                self.expect_the_same_tokens(folder, TEXT + "<ask> <reply>the<ask>the end")

    def test_characters_of_any_age_are_cut_into_words_alike(self):
        # After a letter, a number or a space, "'s" is one word. Any other sign takes the "'".
        folder = self.copy_of_tiny()
        edit(folder / "tokenizer.json", lambda t: t["model"]["vocab"].setdefault("'s", 314))
        edit(folder / "tokenizer.json", lambda t: t["model"]["merges"].insert(0, ["'", "s"]))
        ages = [0x870, 0x1E4F0, 0x31350, 0x2EBF0, 0x1C89, 0x10D40, 0x1FAE9, 0x10940, 0x323B0]
        self.expect_the_same_tokens(folder, "".join(f"{chr(code)}'s " for code in ages))

    def test_shards_and_other_names_in_the_config_give_the_same_model(self):
        folder = self.copy_of_tiny()
        model = GPT2LMHeadModel.from_pretrained(folder)
        model.save_pretrained(shards := self.folder / "shards", max_shard_size="20KB")
        self.assertFalse((shards / "model.safetensors").exists())
        shutil.copy(folder / "tokenizer.json", shards)
        other_names = {"n_head": 1, "num_attention_heads": 2, "activation_function": "gelu_fast"}
        edit(shards / "config.json", lambda config: config.update(other_names))
        self.expect_the_same(shards, 64)

    def test_the_advice_on_nanogpts_pickle_works(self):
        characters = sorted(set(TEXT))
        (self.folder / "meta.pkl").write_bytes(pickle.dumps({"itos": dict(enumerate(characters))}))
        tokens = np.array([characters.index(c) for c in TEXT], np.uint16)
        tokens[:900].tofile(self.folder / "train.bin")
        tokens[900:].tofile(self.folder / "val.bin")
        self.text.unlink()
        command = [sys.argv[1], "--model", "gpt", "--steps", "1", "--data", self.folder]
        said = subprocess.run(command, capture_output=True, text=True, timeout=120).stderr
        advice = re.search('python3 -c "(.*)"', said)[1]
        subprocess.run([sys.executable, "-c", advice], cwd=self.folder, check=True, timeout=120)
        self.assertEqual(self.text.read_bytes(), TEXT.encode())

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
