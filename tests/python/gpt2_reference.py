"""What transformers gives, in the trainer's terms."""

import torch

AWKWARD_TEXTS = [
    "The naïve café owner's crème brûlée costs 12.50 €, and she'll say it's the best.",
    "Emoji 🙂🙂 and a family 👨‍👩‍👧, a flag 🇳🇴, and e\u0301 with its accent apart.",
    "Runs   of    spaces,\ttabs\t\t and lines \n\n\n  that end in spaces   ",
    "I'M SHOUTING, they'Re not; we'd've ''quoted'' it... 1234567 ½ ² ٣",
    "One text.<|endoftext|>Another <|endoftext|> <|endof text|>",
    "日本語のテキスト, Ελληνικά, русский and עברית",
    "No\u00a0break, thin\u2009space, \u3000wide, \x0bvertical\x85next\u2028line \x1c the the the",
]


@torch.no_grad()
def mean_loss(model, tokens, context):
    windows = torch.tensor(tokens).unfold(0, context + 1, context)
    losses = [
        torch.nn.functional.cross_entropy(model(window[None, :-1]).logits[0], window[1:])
        for window in windows
    ]
    return torch.stack(losses).mean().item()


@torch.no_grad()
def greedy_text(model, tokenizer, prompt, count):
    tokens = tokenizer.encode(prompt)
    for _ in range(count):
        token = model(torch.tensor([tokens])).logits[0, -1].argmax().item()
        if token == model.generation_config.eos_token_id:
            break
        tokens.append(token)
    return tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
