"""`fuse_head` on tiny language models, against their own losses and gradients."""

import copy
import pickle

import call_in_torch
import lossfold
import pytest
import torch
from lossfold._arrays.head import Head

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("error:lossfold left a graph")

CLASSES = 101
SIZES = {"vocab_size": CLASSES, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODER = {**SIZES, "intermediate_size": 24, "num_key_value_heads": 1, "head_dim": 8}
CONFIGURATIONS = {
    "llama": DECODER,
    "qwen3": {**DECODER, "tie_word_embeddings": True},
    "gemma2": {**DECODER, "final_logit_softcapping": 0.2},
    "gpt2": {
        **SIZES,
        "resid_pdrop": 0.0,
        "embd_pdrop": 0.0,
        "attn_pdrop": 0.0,
        "bos_token_id": 0,
        "eos_token_id": 0,
    },
}


def models(name, device="cpu"):
    configuration = transformers.AutoConfig.for_model(name, **CONFIGURATIONS[name])
    plain = transformers.AutoModelForCausalLM.from_config(configuration).to(device).train()
    return plain, lossfold.fuse_head(copy.deepcopy(plain))


def batch(rows, tokens, device="cpu"):
    ids = torch.randint(CLASSES, (rows, tokens), device=device)
    return {"input_ids": ids, "labels": ids.masked_fill(torch.rand(ids.shape, device=device) < 0.4, -100)}


@pytest.fixture
def calls(monkeypatch):
    return call_in_torch.record(monkeypatch)


def assert_same_accumulated_step(name, device, calls):
    plain, fused = models(name, device)
    batches = [batch(2, 9, device), batch(3, 6, device), batch(4, 5, device)]
    count = sum((each["labels"][:, 1:] != -100).sum() for each in batches)
    for each in batches:
        expected, actual = (model(**each, num_items_in_batch=count) for model in (plain, fused))
        assert actual.logits is None
        torch.testing.assert_close(actual.loss, expected.loss)
        (expected.loss + actual.loss).backward()
    torch.testing.assert_close(
        *[{key: each.grad for key, each in model.named_parameters()} for model in (fused, plain)]
    )
    assert len(calls) == len(batches)
    assert len({call.recipe.functor for call in calls}) == 1
    assert all(call.recipe.masked and any(isinstance(each, Head) for each in call.arrays) for call in calls)


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_gradient_accumulation(name, calls):
    assert_same_accumulated_step(name, "cpu", calls)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama", "gemma2"])
def test_gradient_accumulation_in_kernels(name, device, monkeypatch):
    assert_same_accumulated_step(name, device, call_in_torch.record(monkeypatch, in_kernels=True))


def test_other_calls_keep_their_logits(calls):
    plain, fused = models("gemma2")
    given = batch(2, 9)
    torch.testing.assert_close(fused(given["input_ids"]).logits, plain(given["input_ids"]).logits)
    torch.testing.assert_close(*[model.eval()(**given)[:2] for model in (fused, plain)])
    assert not calls
    assert fused.state_dict().keys() == plain.state_dict().keys()


def test_copies_and_a_second_call(calls):
    plain, fused = models("llama")
    given = batch(2, 9)
    for model in (copy.deepcopy(fused), pickle.loads(pickle.dumps(fused)), lossfold.fuse_head(fused)):
        torch.testing.assert_close(model(**given, return_dict=False)[0], plain(**given).loss)
    assert len(calls) == 3
    assert b"lossfold._" not in pickle.dumps(fused)


def test_a_hook_on_the_head_sees_the_logits(calls):
    plain, fused = models("llama")
    for model in (plain, fused):
        model.lm_head.register_forward_hook(lambda _module, _args, logits: logits.roll(1, -1))
    given = batch(2, 9)
    torch.testing.assert_close(fused(**given)[:2], plain(**given)[:2])


def test_a_model_without_a_plain_head_is_refused():
    with pytest.raises(TypeError, match=r"plain torch\.nn\.Linear"):
        lossfold.fuse_head(torch.nn.Linear(2, 2))


def test_ddp(calls, tmp_path):
    plain, fused = models("qwen3")
    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        wrapped = torch.nn.parallel.DistributedDataParallel(fused, find_unused_parameters=True)
        for given in (batch(2, 9), batch(2, 9)):
            (plain(**given).loss + wrapped(**given).loss).backward()
    finally:
        torch.distributed.destroy_process_group()
    torch.testing.assert_close(fused.lm_head.weight.grad, plain.lm_head.weight.grad)
    assert len(calls) == 2


@pytest.mark.parametrize("bf16", [False, True])
def test_trainer(bf16, calls, tmp_path):
    pytest.importorskip("accelerate")
    examples = [{key: each[0] for key, each in batch(1, 9).items()} for _ in range(8)]
    settings = transformers.TrainingArguments(
        tmp_path,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        num_train_epochs=1,
        optim="sgd",
        learning_rate=0.5,
        use_cpu=True,
        bf16=bf16,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    plain, fused = models("llama")
    losses = [
        transformers.Trainer(model, settings, train_dataset=examples).train().training_loss
        for model in (fused, plain)
    ]
    tolerance = 2e-3 if bf16 else 1e-5
    assert losses[0] == pytest.approx(losses[1], rel=tolerance)
    torch.testing.assert_close(fused.state_dict(), plain.state_dict(), rtol=tolerance, atol=tolerance)
    assert len(calls) == 4
    assert all(any(isinstance(each, Head) for each in call.arrays) for call in calls)
