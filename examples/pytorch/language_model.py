"""Three training steps of SmolLM2-135M-Instruct that never hold its logits, each beside plain PyTorch.

They are fine-tuning with gradient accumulation, GRPO with logged metrics, and distillation. It needs the
package transformers, which downloads the model.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import lossfold
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ANSWERS = {
    "What is the capital of France?": ["Paris is the capital of France.", "Lyon."],
    "What is two plus two?": ["Four.", "I think that it is five."],
}
REWARDS = [[1.0, 0.0], [1.0, 0.2]]
IGNORED = -100

Metrics = dict[str, Tensor]


class Batch(NamedTuple):
    ids: Tensor
    attends: Tensor
    labels: Tensor  # Each position's next token if that is part of an answer, and otherwise IGNORED.


def chats(device: str) -> Batch:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    ids, labels = [], []
    for question, answers in ANSWERS.items():
        turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
        text = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        for answer in answers:
            prompt, reply = tokenizer.encode(text), tokenizer.encode(answer + tokenizer.eos_token)
            ids.append(torch.tensor(prompt + reply[:-1], device=device))
            labels.append(torch.tensor([IGNORED] * (len(prompt) - 1) + reply, device=device))

    def padded(rows: list[Tensor], padding: int) -> Tensor:
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=padding)

    return Batch(padded(ids, 0), padded([torch.ones_like(each) for each in ids], 0), padded(labels, IGNORED))


def logits_of(model: Any, batch: Batch, fused: bool) -> Any:
    """The body's last hidden state goes to the head. The head's weight is tied to the embeddings."""
    hidden = model.model(batch.ids, batch.attends).last_hidden_state
    return lossfold.linear(hidden, model.lm_head.weight) if fused else model.lm_head(hidden)


def fine_tune(model: Any, _other: Any, batch: Batch, fused: bool) -> Metrics:
    """Each small batch's sum is divided by the count of all the labels, so that the gradients add up."""
    count, total = (batch.labels != IGNORED).sum(), torch.zeros((), device=batch.ids.device)
    for rows in (slice(0, 2), slice(2, None)):
        part = Batch(*(each[rows] for each in batch))
        logits = logits_of(model, part, fused)
        if fused:
            loss = lossfold.cross_entropy(logits, part.labels, reduction="sum") / count
        else:
            loss = F.cross_entropy(logits.flatten(0, 1), part.labels.flatten(), reduction="sum") / count
        loss.backward()
        total += loss.detach()
    return {"loss": total}


def grpo_terms(logits: Tensor, token: Tensor, old: Tensor, reference: Tensor, advantage: Tensor) -> Any:
    """Each token's loss, entropy, estimated KL divergence from the reference, and whether it is clipped."""
    log_p = logits.log_softmax(-1)
    chosen = log_p.gather(-1, token[..., None])[..., 0]
    ratio, gap = (chosen - old).exp(), reference - chosen
    plain, clipped = ratio * advantage, ratio.clamp(0.8, 1.2) * advantage
    kl = gap.exp() - gap - 1
    return (
        0.04 * kl - torch.minimum(plain, clipped),
        -(log_p.exp() * log_p).sum(-1),
        kl,
        (clipped < plain).float(),
    )


grpo_loss = lossfold.row_loss(grpo_terms, per_row=("token", "old", "reference", "advantage"))


def grpo(model: Any, other: Any, batch: Batch, fused: bool) -> Metrics:
    """`other` is both the policy that is taken to have written the answers, and the reference."""
    keep, tokens = batch.labels != IGNORED, batch.labels.clamp(min=0)
    rewards = torch.tensor(REWARDS, device=tokens.device)
    advantage = ((rewards - rewards.mean(1, keepdim=True)) / rewards.std(1, keepdim=True)).view(-1, 1)
    before, logits = logits_of(other, batch, fused), logits_of(model, batch, fused)
    if fused:
        old = lossfold.log_probability(before, batch.labels, reduction="none")
        loss, entropy, kl, clipped = grpo_loss(logits, tokens, old, old, advantage, mask=keep)
    else:
        old = before.log_softmax(-1).gather(-1, tokens[..., None])[..., 0]
        loss, entropy, kl, clipped = (
            each[keep].mean() for each in grpo_terms(logits, tokens, old, old, advantage)
        )
    loss.backward()
    return {"loss": loss, "entropy": entropy, "KL": kl, "clip ratio": clipped}


def distil(model: Any, other: Any, batch: Batch, fused: bool) -> Metrics:
    keep = batch.labels != IGNORED
    student, teacher = logits_of(model, batch, fused), logits_of(other, batch, fused)
    if fused:
        loss = lossfold.forward_kl(student, teacher, temperature=2, mask=keep)
    else:
        log_q, log_p = ((each[keep] / 2).log_softmax(-1) for each in (student, teacher))
        loss = F.kl_div(log_q, log_p, reduction="batchmean", log_target=True)
    loss.backward()
    return {"loss": loss}


def compare(step: Callable[..., Metrics], model: Any, other: Any, batch: Batch) -> None:
    """Takes the step both ways in float32, and raises unless the metrics and all the gradients agree."""
    parameters = list(model.parameters())
    model.zero_grad()
    plain, expected = step(model, other, batch, fused=False), [each.grad for each in parameters]
    model.zero_grad()
    ours = step(model, other, batch, fused=True)

    norm = torch.nn.utils.get_total_norm
    error = (
        norm([each.grad.sub_(want) for each, want in zip(parameters, expected, strict=True)]) / norm(expected)
    ).item()
    print(f"{step.__name__}: the gradients differ by {error:.1e} of their norm")
    for name, value in ours.items():
        print(f"  {name:12} {value.item():10.6f}   plain PyTorch {plain[name].item():10.6f}")
    torch.testing.assert_close(ours, plain, rtol=1e-3, atol=1e-5)
    assert error < 1e-3


def main(layers: int | None = None) -> None:
    """`layers` cuts the model short, for a quick run."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    options = {} if layers is None else {"num_hidden_layers": layers}
    other = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, **options).to(device)

    # The model that learns is a disturbed copy, as if it had taken some steps already.
    model = copy.deepcopy(other)
    other.requires_grad_(False)
    torch.manual_seed(0)
    with torch.no_grad():
        model.model.norm.weight.mul_(1 + 0.1 * torch.randn_like(model.model.norm.weight))

    batch = chats(device)
    for step in (fine_tune, grpo, distil):
        compare(step, model, other, batch)


if __name__ == "__main__":
    main()
