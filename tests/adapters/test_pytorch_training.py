"""An adapted PyTorch model has PyTorch's gradients, and so is fine-tuned as it is there."""

import jax
import numpy as np
import optax
import pytest
from agreement import KEY, normal

import jaxdrop as jd

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
slow = pytest.mark.slow


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        with torch.no_grad():
            return x**3

    @staticmethod
    def backward(context, slope):
        return 3 * context.saved_tensors[0] ** 2 * slope


def partly_frozen(w):
    with torch.no_grad():
        with torch.no_grad():
            largest = w.max(0).values
        scale = w.exp()
        scale[0].mul_(2)
        with torch.enable_grad():
            thawed = w.sin()
    return w * scale * largest + thawed


USES = {
    "detach": lambda w: w * w.detach(),
    "data": lambda w: w * w.data,
    "no_grad": partly_frozen,
    "autograd function": lambda w: w * Cube.apply(w),
    "padding": lambda w: F.embedding(torch.tensor([0, 1, 0]), w, padding_idx=0),
    "last padding": lambda w: F.embedding(torch.tensor([0, 2, 2]), w, padding_idx=-1),
    "norm of zeros": lambda w: (w * torch.tensor([[0.0], [1], [1]])).norm(dim=1, keepdim=True),
}


class Weighted(nn.Module):
    def __init__(self, use):
        super().__init__()
        self.use, self.w = use, nn.Parameter(torch.tensor(normal(3, 2, seed=1)))

    def forward(self, x):
        return x * self.use(self.w)


@pytest.mark.parametrize(
    "use", [name if name == "no_grad" else pytest.param(name, marks=slow) for name in USES]
)
def test_gradients_stop_where_they_do_in_pytorch(use):
    model, row = Weighted(USES[use]), torch.tensor(normal(3, 2))
    fn, params = jd.adapt(model)
    expected = model(row[None]).sum()
    expected.backward()
    with torch.no_grad():  # Users often predict inside such a block.
        value, slope = jax.value_and_grad(lambda params: fn(KEY, params, row).sum())(params)
    np.testing.assert_allclose(value, expected.item(), rtol=1e-5)
    np.testing.assert_allclose(slope["w"], model.w.grad, rtol=1e-5)


@slow
def test_a_segmentation_net_is_fine_tuned_as_in_pytorch():
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*layers, nn.ConvTranspose2d(4, 3, 2, 2))
    x, y = torch.randn(5, 1, 4, 6), torch.randint(3, (5, 4, 6))
    y[:, 0] = -100
    model(3 + 2 * x)
    fn, params = jd.adapt(model)
    options = {"head": jd.Softmax(axis=1), "where": y != -100}
    before = jd.predict(fn, params, x, y=y, **options).log_likelihood.sum() / (5 * 3 * 6)
    np.testing.assert_allclose(-before, F.cross_entropy(model.eval()(x), y).item(), rtol=1e-5)

    state, _ = jd.train(KEY, fn, params, (x, y), optimizer=optax.sgd(0.5), epochs=3, **options)
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    for _ in range(3):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    for name, weight in model.named_parameters():
        np.testing.assert_allclose(state.params[name], weight.detach(), atol=1e-5, err_msg=name)
