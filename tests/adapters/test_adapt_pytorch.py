"""PyTorch modules behave as they do when they are called."""

import copy

import jax
import numpy as np
import pytest
from agreement import (
    DRAWS,
    KEY,
    assert_masks_differ,
    assert_mean_net,
    assert_members,
    assert_only_weights,
    assert_trainable,
    mean_net,
    normal,
)

import jaxdrop as jd

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Call(nn.Module):
    """A module whose forward pass is `function(self, x)`."""

    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, x):
        return self.function(self, x)


def own(model, x):
    with torch.no_grad():
        return model(torch.tensor(x)).numpy()


def own_loop(model, x):
    return np.stack([own(model, x) for _ in range(DRAWS)])


def test_dropout_is_on_and_batch_normalisation_keeps_its_statistics():
    x, norm = normal(3, 4), nn.BatchNorm1d(6)
    model = nn.Sequential(nn.Linear(4, 6), norm, nn.Tanh(), nn.Dropout(0.3), nn.Linear(6, 3))
    model(torch.tensor(5 + 3 * normal(9, 4)))
    fn, params = jd.adapt(model)
    evaluation = own(model.eval(), x)
    model[3].train()
    members = own_loop(model, x)
    norm.reset_running_stats()
    nn.init.ones_(model[0].weight)
    model[3].p = 0.9
    before, seed = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    assert_mean_net(fn, params, x, evaluation)
    assert_members(fn, params, x, members)
    assert_only_weights(params, 30 + 12 + 21)
    assert_trainable(fn, params, x[0])
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [layer.training for layer in model] == [False, False, False, True, False]
    assert torch.equal(torch.get_rng_state(), seed)


def added(noise):
    return Call(lambda self, x: x + noise(x) if self.training else x)


def drop_path(self, x):
    kept = x.new_empty(len(x), 1, 1).bernoulli_(0.7).div_(0.7) if self.training else 1
    return x + kept * x.tanh()


def floored_drop_path(self, x):
    return x * (0.7 + torch.rand(len(x), 1, 1)).floor_() / 0.7 if self.training else x


def attend(self, x):
    rate = 0.3 * self.training
    return F.scaled_dot_product_attention(x, x, x, dropout_p=rate, is_causal=True)


def encoder():
    layer = nn.TransformerEncoderLayer(4, 2, 8, 0.2, batch_first=True)
    padding = torch.tensor([[False, False, True]])

    def encode(self, x):
        return self.layer(x, src_key_padding_mask=padding.expand(len(x), 3))[:, :2]

    return Call(encode, nn.TransformerEncoder(layer, 2))


def attention(need_weights):
    return Call(
        lambda self, x: self.layer(x, x, x, need_weights=need_weights)[0],
        nn.MultiheadAttention(4, 2, 0.3, batch_first=True),
    )


def recurrent(kind, **options):
    layer = kind(4, 3, 2, dropout=0.3, batch_first=True, **options)
    return Call(lambda self, x: self.layer(x)[0], layer)


SITES = {
    "functional": lambda: Call(lambda self, x: F.dropout(x, 0.3, self.training)),
    "in place": lambda: nn.Sequential(nn.Tanh(), nn.Dropout(0.3, inplace=True)),
    "channels": lambda: nn.Sequential(nn.Dropout1d(0.3), nn.Linear(4, 2)),
    "spatial": lambda: nn.Sequential(nn.Unflatten(2, (2, 2)), nn.Dropout2d(0.3), nn.AvgPool2d(2)),
    "alpha": lambda: nn.AlphaDropout(0.3),
    "gaussian": lambda: added(lambda x: x * torch.randn_like(x) + torch.randn(x.shape)),
    "normal": lambda: added(lambda x: torch.empty_like(x).normal_(1, 2) + torch.normal(x, 3)),
    "uniform": lambda: added(lambda x: torch.empty_like(x).uniform_(1, 3) - torch.rand_like(x)),
    "drop path": lambda: Call(drop_path),
    "floored drop path": lambda: Call(floored_drop_path),
    "functional attention": lambda: Call(attend),
    "attention": lambda: attention(need_weights=False),
    "attention with weights": lambda: attention(need_weights=True),
    "encoder": encoder,
    "lstm": lambda: recurrent(nn.LSTM),
    "two-way gru": lambda: recurrent(nn.GRU, bidirectional=True),
    "rnn": lambda: recurrent(nn.RNN),
}


@slow
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("site", SITES)
def test_each_kind_of_dropout_samples_as_in_training_mode(site):
    x, model = normal(2, 3, 4), SITES[site]().eval()
    fn, params = jd.adapt(model)
    assert_mean_net(fn, params, x, own(model, x))
    assert_members(fn, params, x, own_loop(model.train(), x))


@slow
def test_each_layer_has_its_own_mask_whatever_flag_it_is_given():
    model = Call(lambda self, x: F.dropout(self.layer(self.layer(x))), nn.Dropout())
    assert_masks_differ(*jd.adapt(model), layers=3)
    assert_mean_net(*jd.adapt(model), normal(2, 4), normal(2, 4))


@slow
def test_functional_batch_normalisation_keeps_its_statistics():
    model = Call(lambda self, x: F.batch_norm(x, self.mean, self.var, training=self.training))
    model.register_buffer("mean", torch.full([4], 3.0))
    model.var = torch.full([4], 4.0)
    fn, params = jd.adapt(model)
    np.testing.assert_allclose(fn(KEY, params, normal(4)), (normal(4) - 3) / 2, rtol=1e-5)


@slow
def test_tied_weights_are_one_parameter_and_frozen_ones_are_none():
    x, model = normal(2, 4), nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model[1].weight = model[0].weight
    model[0].bias.requires_grad_(False)
    fn, params = jd.adapt(model)
    assert set(params) == {"0.weight", "1.bias"}
    model[0].weight.data *= 2
    assert_mean_net(fn, params | {"0.weight": 2 * params["0.weight"]}, x, own(model, x))


@slow
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_precisions(dtype):
    x, model = normal(2, 4), nn.Linear(4, 3)
    expected = own(model, x)
    outputs = mean_net(*jd.adapt(model.to(dtype)), x)
    np.testing.assert_allclose(outputs.astype(float), expected, atol=0.02)


@slow
def test_separate_adaptations_lower_to_the_same_program():
    model = nn.Sequential(nn.Linear(4, 3), nn.Dropout())
    first, second = (
        jax.jit(fn).lower(KEY, params, normal(4)).as_text()
        for fn, params in (jd.adapt(model), jd.adapt(model))
    )
    assert first == second


REFUSED = {
    "aten._fft_r2c": lambda: Call(lambda self, x: torch.fft.rfft(x).real),
    "packed": lambda: Call(lambda self, x: nn.utils.rnn.pack_padded_sequence(x, [2], True).data),
    "aten.poisson": lambda: Call(lambda self, x: torch.poisson(x)),
    "branches on the values": lambda: Call(lambda self, x: x if torch.rand([]) < 0.5 else -x),
    "numpy.random": lambda: Call(lambda self, x: x * np.random.rand()),
    "track_running_stats": lambda: nn.BatchNorm1d(3, track_running_stats=False),
    "aten.max_pool2d": lambda: Call(lambda self, x: F.max_pool2d(x, 2, return_indices=True)[1]),
    "aten.index": lambda: Call(lambda self, x: x[x > 0].sum(0, keepdim=True)),
}


@slow
@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_supported_is_named(name):
    fn, params = jd.adapt(REFUSED[name]())
    with pytest.raises(NotImplementedError, match=name):
        fn(KEY, params, normal(3, 4))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript_is_refused():
    with pytest.raises(TypeError, match="TorchScript"):
        jd.adapt(nn.Sequential(torch.jit.script(nn.Dropout())))


def test_weights_without_values_are_refused():
    with pytest.raises(ValueError, match="weights without values"):
        jd.adapt(nn.LazyLinear(3))


def test_an_image_of_logits_needs_its_axis_and_a_module_needs_adapting():
    model, x = nn.Sequential(nn.Conv2d(1, 3, 1), nn.Dropout()), np.ones((2, 1, 4, 5), np.float32)
    with pytest.raises(ValueError, match="say where the classes are"):
        jd.predict(*jd.adapt(model), x)
    with pytest.raises(ValueError, match=r"call jd\.adapt"):
        jd.predict(model, None, x)
