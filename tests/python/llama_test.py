"""Llamas go to Hugging Face's transformers, and come from it."""

import json
import os
import shutil
import subprocess
import sys
import unittest

from common import ROOT, WithFolder, edit, main, need, train, trainer

need("torch", "transformers", "numpy")

import numpy as np  # noqa: E402
import torch  # noqa: E402
from gpt2_reference import AWKWARD_TEXTS, greedy_text, mean_loss  # noqa: E402
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM  # noqa: E402

PAIRS = ROOT / "tests/trainers/samples/tiny-gpt2"
TEXT = "\n".join([*AWKWARD_TEXTS, "In  1984,\n\n2 of   30 ٣٤ left"]).replace("\x1c", "") * 3


class Llama(WithFolder):
    def setUp(self):
        super().setUp()
        self.text = self.folder / "text.txt"
        self.text.write_text(TEXT)

    def tiny(self, tokenizer_class="GPT2Tokenizer", dtype=torch.bfloat16, **settings):
        """Random weights in the layout of SmolLM2, with a tokenizer of its kind."""
        folder = self.folder / "tiny"
        shutil.rmtree(folder, ignore_errors=True)
        torch.manual_seed(0)
        sizes = {
            "vocab_size": 320,
            "hidden_size": 24,
            "intermediate_size": 40,
            "num_hidden_layers": 2,
            "num_attention_heads": 6,
            "num_key_value_heads": 2,
            "max_position_embeddings": 8192,
            "rope_theta": 100000,
            "tie_word_embeddings": True,
            "bos_token_id": 0,
            "eos_token_id": 0,
        }
        model = LlamaForCausalLM(LlamaConfig(**sizes | settings))
        for weight in model.parameters():
            weight.data += 0.3 * torch.randn_like(weight)
        model.to(dtype).save_pretrained(folder)
        pairs = json.loads((PAIRS / "tokenizer.json").read_text())
        steps = [{"type": "Digits", "individual_digits": True}, pairs["pre_tokenizer"]]
        pairs["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
        (folder / "tokenizer.json").write_text(json.dumps(pairs))
        about = {"tokenizer_class": tokenizer_class, "eos_token": "<|endoftext|>"}
        (folder / "tokenizer_config.json").write_text(json.dumps(about))
        return folder

    def load(self, folder):
        model, problems = LlamaForCausalLM.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        self.assertFalse(any(problems.values()))
        return model, AutoTokenizer.from_pretrained(folder)

    def written(self, folder, prompt):
        command = [sys.argv[1], "--init", folder, "--prompt", prompt, "--temperature", "0"]
        return subprocess.check_output([*command, "--generate", "30"], timeout=120).decode()

    def expect_the_same(self, folder, context=64):
        model, tokenizer = self.load(folder)
        np.save(self.folder / "tokens.npy", tokens := tokenizer.encode(TEXT))
        flags = f"--init {folder} --context {context} --evaluate"
        ours, theirs = train(f"{flags} {self.text}"), mean_loss(model, tokens, context)
        print(f"{folder}: loss {ours['test_loss']:.6f}, and {theirs:.6f} in transformers")
        self.assertAlmostEqual(ours["test_loss"], theirs, delta=1e-4)
        # Other tokens would not give the same bits.
        self.assertEqual(ours, train(f"{flags} {self.folder}/tokens.npy"))
        for prompt in ["The naïve café", "Emoji 🙂🙂", "Runs   of    spaces", "In  1984, 2"]:
            self.assertEqual(
                self.written(folder, prompt), greedy_text(model, tokenizer, prompt, 30) + "\n"
            )

    def test_a_tied_model_gives_their_tokens_loss_and_text(self):
        self.expect_the_same(self.tiny(), 300)

    def test_so_does_an_untied_one_with_wide_heads_and_digits_apart(self):
        folder = self.tiny("PreTrainedTokenizerFast", tie_word_embeddings=False, head_dim=10)
        self.expect_the_same(folder)
        train(f"--init {folder} --data {self.text} --context 9 --steps 5 --out {self.folder}/run")
        self.expect_the_same(self.folder / "run")

    def test_a_new_model_loads_with_any_tokenizer(self):
        shutil.copy(self.tiny() / "tokenizer.json", alone := self.folder / "mine.json")
        small = f"--model llama --layers 2 --width 32 --kv-heads 2 --steps 30 --data {self.text}"
        for i, flag in enumerate(["", f"--tokenizer {PAIRS}", f"--tokenizer {alone}"]):
            train(f"{small} {flag} --out {self.folder}/{i}")
            self.expect_the_same(self.folder / str(i))

    def test_text_stops_at_any_of_the_end_tokens(self):
        folder = self.tiny()
        model, tokenizer = self.load(folder)
        prompt = tokenizer("The", return_tensors="pt")
        end = model.generate(**prompt, max_new_tokens=6, do_sample=False)[0, -1].item()
        edit(folder / "generation_config.json", lambda c: c.update(eos_token_id=[0, end]))
        tokens = self.load(folder)[0].generate(**prompt, max_new_tokens=30, do_sample=False)[0]
        self.assertEqual(self.written(folder, "The"), tokenizer.decode(tokens[:-1]) + "\n")

    def test_a_setting_that_we_lack_is_refused_by_name(self):
        lacking = {
            "attention_bias": True,
            "mlp_bias": True,
            "hidden_act": "gelu",
            "rope_scaling": {"rope_type": "llama3", "factor": 8},
            "rope_parameters": {"factor": 8},
            "quantization_config": {"bits": 4},
            "num_key_value_heads": "two",
        }
        folder = self.tiny()
        config = json.loads((folder / "config.json").read_text())
        for key, value in lacking.items():
            (folder / "config.json").write_text(json.dumps(config | {key: value}))
            command = [sys.argv[1], "--init", folder, "--prompt", "The"]
            result = subprocess.run(command, capture_output=True, text=True, timeout=120)
            self.assertEqual(result.returncode, 2)
            self.assertIn(key, result.stderr)

    def test_steps_on_completions_are_theirs(self):
        folder = self.tiny(dtype=torch.float32)
        records = [{"prompt": text[:n], "completion": text[n : 3 * n]} for n, text in
                   enumerate(AWKWARD_TEXTS[:4], 3)]  # fmt: skip
        (data := self.folder / "pairs.jsonl").write_text("\n".join(map(json.dumps, records)))
        trainer(
            f"--init {folder} --data {data} --test-data {data} --batch-size 4 --epochs 5 "
            f"--optimizer sgd --momentum 0 --weight-decay 0 --lr 0.1 --schedule constant "
            f"--clip-norm none --world-size 3 --out {self.folder}/run"
        )
        model, tokenizer = self.load(folder)
        tokens, labels = torch.zeros(4, 64, dtype=torch.long), torch.full((4, 64), -100)
        for row, record in enumerate(records):
            prompt = tokenizer.encode(record["prompt"])
            whole = torch.tensor([*prompt, *tokenizer.encode(record["completion"]), 0])
            tokens[row, : len(whole)] = whole
            labels[row, len(prompt) : len(whole)] = whole[len(prompt) :]
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(5):
            optimizer.zero_grad()
            model(tokens, labels=labels).loss.backward()
            optimizer.step()
        ours = self.load(self.folder / "run")[0]
        torch.testing.assert_close(ours.state_dict(), model.state_dict(), rtol=0, atol=1e-4)
        scored = train(f"--init {self.folder}/run --evaluate {data}")["test_loss"]
        self.assertAlmostEqual(scored, model(tokens, labels=labels).loss.item(), delta=1e-3)

    @unittest.skipUnless(os.getenv("LOCKSTEP_TEST_LLAMA"), "set LOCKSTEP_TEST_LLAMA to SmolLM2")
    def test_the_real_smollm2(self):
        self.expect_the_same(os.environ["LOCKSTEP_TEST_LLAMA"], 300)


main()
