"""Writes tests/trainers/samples/tiny-gpt2: random weights in the layout of openai-community/gpt2,
a small byte-pair tokenizer, and what transformers makes of them."""

import json
import sys
from pathlib import Path

import torch
from gpt2_reference import AWKWARD_TEXTS, greedy_text, mean_loss
from safetensors.torch import save_file
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2Model

folder = Path(sys.argv[1])
folder.mkdir()
text = "\n".join(AWKWARD_TEXTS)
pairs = ByteLevelBPETokenizer()
pairs.train_from_iterator([text], 330, special_tokens=["<|endoftext|>"], show_progress=False)
pairs.save_model(str(folder))
pairs.save(str(folder / "tokenizer.json"), pretty=False)

torch.manual_seed(0)
sizes = {"n_positions": 64, "n_embd": 16, "n_layer": 2, "n_head": 2}
config = GPT2Config(vocab_size=pairs.get_vocab_size(), bos_token_id=0, eos_token_id=0, **sizes)
config.save_pretrained(folder)
weights = {
    name: x + 0.4 * torch.randn_like(x) for name, x in GPT2Model(config).state_dict().items()
}
masks = {f"h.{i}.attn.bias": torch.ones(1, 1, 64, 64).tril() for i in range(2)}
save_file(weights | masks, folder / "model.safetensors", {"format": "pt"})

model = AutoModelForCausalLM.from_pretrained(folder)
tokenizer = AutoTokenizer.from_pretrained(folder)
prompt = "Café  🙂 it's"
expected = {
    "tokens": {one: tokenizer.encode(one) for one in AWKWARD_TEXTS},
    "text": text,
    "loss": {context: mean_loss(model, tokenizer.encode(text), context) for context in (9, 64)},
    "prompt": prompt,
    "greedy": greedy_text(model, tokenizer, prompt, 30),
}
(folder / "expected.json").write_text(json.dumps(expected) + "\n")
