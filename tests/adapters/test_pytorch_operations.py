"""Each supported operation gives PyTorch's own result, for one image of shape (4, 7, 6)."""

import jax
import numpy as np
import pytest
from agreement import normal

import jaxdrop as jd

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.slow


def written(x):
    y = x.clone()
    y[:, 1] = 2
    y[..., 1::2] += x[..., ::2]
    y.transpose(1, 2)[:, 0].mul_(3)
    y[y > 1] = -1
    y[:, [0, 2], [1, 3]] = x[:, :2, 0]
    return y


def order(x):
    return x.argsort(-1)[:, :3, :, :4]


def whole(x):
    return (5 * x).long()


def attention(x, **options):
    return F.scaled_dot_product_attention(x, x[:, :2].cos(), x[:, 2:], enable_gqa=True, **options)


def resized(mode, **options):
    return lambda x: F.interpolate(x, mode=mode, **options)


def on_lines(layer):
    return nn.Sequential(nn.Flatten(2), layer)


def on_volumes(layer):
    return nn.Sequential(nn.Unflatten(1, (1, 4)), layer)


class Recurrent(nn.Module):
    """A recurrent layer's outputs and its last states."""

    def __init__(self, kind, **options):
        super().__init__()
        self.layer = kind(6, 5, **options)

    def forward(self, x):
        return torch.cat([part.flatten() for part in jax.tree.leaves(self.layer(x[0]))])


def normalisations():
    layers = [
        nn.BatchNorm2d(4),
        nn.BatchNorm2d(4, affine=False),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4, affine=True),
        nn.InstanceNorm2d(4, track_running_stats=True),
        nn.LayerNorm((7, 6)),
        nn.LayerNorm(6, elementwise_affine=False),
        nn.RMSNorm(6),
        nn.LocalResponseNorm(2),
        nn.utils.parametrizations.weight_norm(nn.Linear(6, 2)),
        nn.utils.parametrizations.spectral_norm(nn.Linear(6, 2)),
    ]
    for tensor in nn.ModuleList(layers).state_dict().values():
        tensor.copy_(0.5 + torch.rand(tensor.shape))
    return layers


def named(names, home, prepare=lambda x: x):
    return [lambda x, name=name: getattr(home, name)(prepare(x)) for name in names.split()]


GROUPS = {
    "activations": lambda: [
        *named("relu relu6 elu selu celu gelu silu mish softplus softsign leaky_relu", F),
        *named("hardtanh hardswish hardsigmoid logsigmoid tanhshrink glu normalize", F),
        nn.GELU("tanh"),
        nn.LeakyReLU(0.2),
        nn.ELU(0.5),
        nn.PReLU(4),
        nn.Softmax(1),
        nn.LogSoftmax(2),
    ],
    "arithmetic": lambda: [
        *named("abs asinh atan ceil cos cosh erf exp exp2 expm1 floor isinf isnan neg", torch),
        *named("round sigmoid sign sin sinh square tanh trunc nan_to_num", torch),
        *named("acos asin atanh log log10 log1p log2 reciprocal rsqrt sqrt tan", torch, F.sigmoid),
        lambda x: torch.add(x, x.cos(), alpha=2) - torch.sub(1 - x, x.sin(), alpha=3),
        lambda x: x.clamp(min=-0.5) + x.clamp(max=0.3) + 2**x + x.atan2(x.cos()),
        lambda x: x % 0.7 + x.fmod(0.7) + x.maximum(x.cos()) - x.minimum(x.sin()),
        lambda x: whole(x) / 2 + whole(x) // 2 + whole(x).div(3, rounding_mode="trunc"),
        lambda x: torch.where((x > 0) & (x <= 1) | ~(x >= -1) ^ (x < 0.5), x, 2.0),
        lambda x: (whole(x) == 1).logical_or(whole(x) != 3).logical_and(x > 0).logical_not(),
        lambda x: (x > 0) + (x > 1),
        lambda x: x @ x.mT + torch.einsum("bchw,bdkw->bchk", x, x),
        lambda x: torch.addmm(x[0, 0], x[0, 1], x[0, 2, :6], beta=2, alpha=3) @ x[0, 0].T,
    ],
    "reductions": lambda: [
        *named("sum mean max min argmax argmin var std amax norm", torch),
        lambda x: x.sum((1, 3)) + x.mean((1, -1)) + x.amin((1, 3)) + x.prod(1)[..., 0],
        lambda x: x.max(1).values + x.min(1).indices + x.argmax(1) + x.logsumexp(1),
        lambda x: x.var(1, keepdim=True, correction=0) + x.norm(1, dim=1, keepdim=True),
        lambda x: (x > 1).any(1) ^ (x > -1).all(1),
        lambda x: x.cumsum(2) + x.cumprod(1) + (x > 0).cumsum(1) + x.sort(2, descending=True)[0],
        lambda x: x.topk(2).values + x.topk(2, largest=False).indices,
    ],
    "shapes and places": lambda: [
        written,
        lambda x: x.permute(0, 2, 3, 1).flip(1, 2).roll(2, 1).repeat(1, 2, 1, 1),
        lambda x: torch.cat([torch.tensor([]), *x.chunk(3, 2)[::-1]], 2).squeeze(),
        lambda x: torch.stack(x.unbind(1), -1)[:, -1, None, 1:-1:2].expand(2, -1, 3, -1, -1),
        lambda x: x.gather(3, order(x)) + x.index_select(1, torch.tensor([3, 0, 1]))[..., :4],
        lambda x: x.scatter(3, order(x), x.cos()) + x.scatter(3, order(x), 2.0),
        lambda x: x.scatter_add(3, order(x) // 2, x),
        lambda x: x.tril() + x.triu(1).masked_fill(x > 0, 3) + torch.arange(1, 13, 2),
        lambda x: x.diagonal(1, 2, 3) + x.diagonal(0, 2, 3)[..., 1:] + torch.linspace(0, 1, 5),
        lambda x: F.one_hot(x.argmax(1), 4) + F.embedding(x.argmax(1), x[0, :, 0, :4]),
        lambda x: F.pad(x, (1, 2, -1, 0), value=3.0),
        *(
            lambda x, mode=mode: F.pad(x, (1, 2, 2, 0), mode)
            for mode in ("reflect", "replicate", "circular")
        ),
        lambda x: x.unfold(2, 3, 2),
        lambda x: x.repeat_interleave(2, 1) + torch.eye(7, 6),
        nn.PixelShuffle(2),
        nn.Unfold(2),
    ],
    "attention": lambda: [
        lambda x: attention(x, scale=0.3),
        lambda x: attention(x, is_causal=True),
        lambda x: attention(x, attn_mask=x @ x.mT),
        lambda x: attention(x, attn_mask=torch.ones(7, 7, dtype=bool).tril(-1)),
    ],
    "convolutions": lambda: [
        nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2),
        nn.Conv2d(4, 2, 3, padding="same", bias=False),
        nn.ConvTranspose2d(4, 6, (3, 2), (2, 3), (1, 0), (1, 2), groups=2, dilation=(2, 1)),
        on_lines(nn.Conv1d(4, 2, 3, 2)),
        on_lines(nn.ConvTranspose1d(4, 2, 2, 2)),
        on_volumes(nn.Conv3d(1, 2, 2)),
    ],
    "pooling": lambda: [
        nn.MaxPool2d(2),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.MaxPool2d(2, 2, 1, ceil_mode=True),
        nn.MaxPool2d((2, 3), 1, dilation=2),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        nn.AvgPool2d(2, divisor_override=3),
        nn.AdaptiveAvgPool2d(1),
        lambda x: F.adaptive_avg_pool2d(x.permute(0, 3, 1, 2), 1),
        lambda x: F.adaptive_avg_pool1d(x[0].mT, 1),
        nn.AdaptiveAvgPool2d((3, 4)),
        nn.AdaptiveMaxPool2d((3, 4)),
        *map(on_lines, [nn.MaxPool1d(3), nn.AvgPool1d(3, 2), nn.AdaptiveAvgPool1d(5)]),
        on_lines(nn.AdaptiveMaxPool1d(1)),
        *map(on_volumes, [nn.MaxPool3d(2), nn.AvgPool3d(2), nn.AdaptiveAvgPool3d(2)]),
        on_volumes(nn.AdaptiveMaxPool3d(3)),
    ],
    "resizing": lambda: [
        resized("nearest", scale_factor=2),
        resized("nearest", size=(9, 4)),
        resized("nearest-exact", size=(9, 4)),
        resized("bilinear", scale_factor=(1.5, 2)),
        resized("bilinear", size=(5, 11), align_corners=True),
        resized("bicubic", size=(9, 8)),
        on_lines(nn.Upsample(scale_factor=2, mode="linear")),
        on_volumes(nn.Upsample(scale_factor=2, mode="trilinear")),
    ],
    "recurrent layers": lambda: [
        Recurrent(nn.LSTM, num_layers=2, bidirectional=True),
        Recurrent(nn.LSTM, proj_size=2, bias=False, batch_first=True),
        Recurrent(nn.GRU, num_layers=3),
        Recurrent(nn.RNN, nonlinearity="relu", bidirectional=True),
    ],
    "normalisations": normalisations,
}


class SideBySide(nn.Module):
    """All the results in one vector, so that a group needs one export."""

    def __init__(self, parts):
        super().__init__()
        self.parts = parts
        self.layers = nn.ModuleList(part for part in parts if isinstance(part, nn.Module))

    def forward(self, x):
        return torch.cat([part(x).flatten().float() for part in self.parts])[None]


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("group", GROUPS)
def test_operations_agree_with_pytorch(group):
    torch.manual_seed(0)
    x, model = normal(1, 4, 7, 6), SideBySide(GROUPS[group]()).eval()
    fn, params = jd.adapt(model)
    # With a key the model is in training mode, which must make no difference to these layers.
    ours = np.asarray(fn(jax.random.key(0), params, x[0]))
    for number, part in enumerate(model.parts):
        expected = part(torch.tensor(x)).detach().float().flatten().numpy()
        result, ours = np.split(ours, [expected.size])
        np.testing.assert_allclose(result, expected, 1e-4, 1e-5, err_msg=f"part {number}")
