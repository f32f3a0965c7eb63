"""Hugging Face models behave as they do in PyTorch."""

import jax
import numpy as np
import optax
import pytest
from agreement import KEY, assert_mean_net, assert_members, normal

import jaxdrop as jd

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

TEXT = {
    "input_ids": np.array([[3, 5, 7, 9, 2], [4, 6, 2, 1, 1]]),
    "attention_mask": np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]),
}
WORDS = {"vocab_size": 11, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
WIDE = {"intermediate_size": 8, "initializer_range": 0.4}
ATTENTION_ONLY = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.3}


def distilbert():
    config = hf.DistilBertConfig(hidden_dim=8, initializer_range=0.4, **WORDS, **SIZES)
    return hf.DistilBertForSequenceClassification(config), TEXT


def bert(attention):
    options = WORDS | SIZES | WIDE | ATTENTION_ONLY
    model = hf.BertForTokenClassification(hf.BertConfig(attn_implementation=attention, **options))
    return model, TEXT | {"token_type_ids": TEXT["input_ids"] % 2}


def gpt2():
    return hf.GPT2LMHeadModel(hf.GPT2Config(initializer_range=0.4, **WORDS, **SIZES)), TEXT


def vit():
    config = hf.ViTConfig(image_size=4, patch_size=2, **SIZES, **WIDE, **ATTENTION_ONLY)
    return hf.ViTForImageClassification(config), {"pixel_values": normal(2, 3, 4, 4)}


def convnext():
    stages = {"num_stages": 2, "hidden_sizes": [4, 4], "depths": [1, 1], "patch_size": 2}
    config = hf.ConvNextConfig(
        drop_path_rate=0.3, layer_scale_init_value=1.0, initializer_range=0.4, **stages
    )
    return hf.ConvNextForImageClassification(config), {"pixel_values": normal(2, 3, 8, 8)}


def bart():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    both = {f"{side}coder_{name}": size for side in ("en", "de") for name, size in sizes.items()}
    config = hf.BartConfig(d_model=8, init_std=0.4, **both, **WORDS)
    return hf.BartForConditionalGeneration(config), TEXT


MODELS = {
    "DistilBERT": distilbert,
    "BERT": lambda: bert("sdpa"),
    "BERT with eager attention": lambda: bert("eager"),
    "GPT-2": gpt2,
    "ViT": vit,
    "ConvNeXt": convnext,
    "BART": bart,
}


def own(model, x, copies=1):
    """PyTorch draws a mask for each row, so copies of the rows are members."""
    batch = {name: torch.tensor(np.concatenate([part] * copies)) for name, part in x.items()}
    with torch.no_grad():
        return model(**batch).logits.unflatten(0, (copies, -1)).numpy()


@pytest.mark.parametrize("name", MODELS)
def test_a_tiny_model_samples_as_in_training_mode(name):
    torch.manual_seed(0)
    model, x = MODELS[name]()
    fn, params = jd.adapt(model.eval())
    assert_mean_net(fn, params, x, own(model, x)[0])
    assert_members(fn, params, x, own(model.train(), x, copies=2000), gain=1.1)


def test_a_pretrained_distilbert():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = hf.AutoModelForSequenceClassification.from_pretrained(name)
    texts = ["A warm and funny film.", "It is not as bad as I had feared, I suppose."]
    x = dict(hf.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="np"))
    fn, params = jd.adapt(model)
    assert_mean_net(fn, params, x, own(model, x)[0])
    torch.manual_seed(0)
    theirs = np.asarray(jax.nn.softmax(own(model.train(), x, copies=128)))
    ours = jd.sample_ensemble(KEY, fn, params, x, members=128)
    error = np.hypot(ours.stderr, theirs.std(0) / np.sqrt(128))
    assert np.all(np.abs(ours.arithmetic - theirs.mean(0)) < 4 * error + 1e-4)
    assert ours.mutual_information[1] > 10 * ours.mutual_information[0] > 0


def test_a_tokenizers_output_goes_in_as_it_is():
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "good", "bad", "film"]
    tokenizer = hf.DistilBertTokenizer(vocab={word: i for i, word in enumerate(words)})
    texts = ["good", "a bad film", "a good good film"]
    torch.manual_seed(0)
    model = distilbert()[0].eval()
    fn, params = jd.adapt(model)
    expected = jax.nn.softmax(own(model, tokenizer(texts, padding=True))[0])
    forms = [tokenizer(texts, padding=True, return_tensors=kind) for kind in ("np", "pt", None)]
    for x in [*forms, [tokenizer(texts[:1]), tokenizer(texts[1:], padding=True)]]:
        np.testing.assert_allclose(jd.predict(fn, params, x).arithmetic, expected, atol=1e-5)
    logits = fn(None, params, tokenizer(texts[0]))
    np.testing.assert_allclose(jax.nn.softmax(logits), expected[0], atol=1e-5)


def test_a_token_classifier_is_fine_tuned_as_in_pytorch():
    torch.manual_seed(0)
    options = WORDS | SIZES | WIDE | ATTENTION_ONLY | {"attention_probs_dropout_prob": 0.0}
    model = hf.BertForTokenClassification(hf.BertConfig(**options))
    y = np.where(TEXT["attention_mask"], TEXT["input_ids"] % 2, -100)
    state, history = jd.train(
        KEY, *jd.adapt(model), (TEXT, y), where=y != -100, optimizer=optax.sgd(1.0), epochs=1
    )
    loss = model(**jax.tree.map(torch.tensor, TEXT), labels=torch.tensor(y)).loss
    loss.backward()
    np.testing.assert_allclose(history.loss[0], loss.item(), rtol=1e-5)
    for name, weight in model.named_parameters():
        expected = (weight - weight.grad).detach()
        np.testing.assert_allclose(state.params[name], expected, atol=1e-5, err_msg=name)
