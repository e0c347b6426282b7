"""Fine-tunes distilgpt2 for a few steps with its own loss and with `linear_loss`, and prints both curves.

It needs the package transformers, which downloads the model.
"""

import lossfold
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
TEXTS = [
    "A fused loss reads each logit once, and writes its gradient in the same sweep.",
    "The logits of a large vocabulary need more memory than the rest of a small model.",
    "So they are made a chunk at a time.",
]


def fine_tune(fused: bool, steps: int, device: str) -> list[float]:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt").to(device)
    labels = batch["input_ids"].where(batch["attention_mask"] == 1, -100)
    # eval() turns dropout off, so that the two runs can agree.
    model = AutoModelForCausalLM.from_pretrained(MODEL).to(device).eval()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-5)

    curve = []
    for _ in range(steps):
        if fused:
            hidden = model.transformer(**batch).last_hidden_state
            loss = lossfold.linear_loss(
                lossfold.cross_entropy, hidden[:, :-1], model.lm_head.weight, labels[:, 1:]
            )
        else:
            loss = model(**batch, labels=labels).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        curve.append(loss.item())
    return curve


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"step  model's own  linear_loss   (on {device})")
    for step, (theirs, ours) in enumerate(
        zip(fine_tune(False, 6, device), fine_tune(True, 6, device), strict=True)
    ):
        print(f"{step:4} {theirs:12.6f} {ours:12.6f}")


if __name__ == "__main__":
    main()
