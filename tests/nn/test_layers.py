import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge as ReferenceRidge
from torch import nn

from tenor.nn.dropout import dropout, relu_dropout
from tenor.nn.optimisation import Optimiser
from tenor.nn.packing import Tokens, pack
from tenor.nn.recurrent import Bidirectional
from tenor.nn.ridge import _PENALTIES, FOLDS, Ridge, products
from tenor.nn.transformer import Encoders
from tenor.settings import Schedule


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def stock_copy(encoders, stream):
    """PyTorch's own encoder, with one stream's weights."""
    layer = nn.TransformerEncoderLayer(8, 2, 32, 0.0, batch_first=True, norm_first=True)
    stock = nn.TransformerEncoder(layer, 2, nn.LayerNorm(8), enable_nested_tensor=False)

    def copy(ours, theirs):
        theirs.weight.data, theirs.bias.data = ours.weight[stream].T.squeeze().clone(), ours.bias[stream, 0].clone()

    for ours, theirs in zip(encoders.layers, stock.layers, strict=True):
        attention = theirs.self_attn
        attention.in_proj_weight.data = torch.cat([ours.query.weight[stream], ours.key_value.weight[stream]], 1).T
        attention.in_proj_bias.data = torch.cat([ours.query.bias[stream, 0], ours.key_value.bias[stream, 0]])
        parts = (ours.out, ours.up, ours.down, ours.attention_norm, ours.feed_norm)
        for pair in zip(
            parts, (attention.out_proj, theirs.linear1, theirs.linear2, theirs.norm1, theirs.norm2), strict=True
        ):
            copy(*pair)
    copy(encoders.norm, stock.norm)
    return stock


def test_packed_stacked_encoders_equal_stock_padded_ones_in_values_and_gradients():
    encoders = Encoders(4, 8, 2, 2, 0.0)
    with torch.no_grad():
        for parameter in encoders.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    long = torch.tensor([130, 3, 1, 40, 2, 2, 7, 3])
    lengths = [long, long, torch.ones(8), long // 9 + 1]
    masks = [torch.arange(130) < row[:, None] for row in lengths]
    values = [torch.randn(8, 130, 8, requires_grad=True) for _ in masks]
    layouts = pack(masks)
    assert len(layouts[0].shapes) > 1
    tokens = [Tokens(layout.scatter(x[mask]), layout) for x, mask, layout in zip(values, masks, layouts, strict=True)]
    every, first, last = encoders(tokens), encoders(tokens, only="first"), encoders(tokens, only="last")
    for stream, (x, mask) in enumerate(zip(values, masks, strict=True)):
        expected = stock_copy(encoders, stream)(x, src_key_padding_mask=~mask)
        ours = layouts[stream].unpack(every[stream])
        torch.testing.assert_close(ours[mask[:, : ours.shape[1]]], expected[mask])
        torch.testing.assert_close(first[stream], expected[:, 0])
        torch.testing.assert_close(last[stream], expected[torch.arange(8), mask.sum(1) - 1])
        gradients = [torch.autograd.grad(y[:, 0].sum(), x, retain_graph=True) for y in (first[stream], expected[:, 0])]
        torch.testing.assert_close(*gradients)


def test_dropout_keeps_the_mean_and_draws_new_masks():
    first, second = (dropout(torch.ones(100_000), 0.25, True) for _ in range(2))
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02
    assert dropout(torch.ones(9), 0.25, False).tolist() == [1] * 9


def test_the_flat_optimiser_equals_clipped_adamw_with_a_step_schedule():
    ours, theirs = nn.Linear(3, 2), nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    flat, stock = Optimiser(list(ours.parameters()), Schedule()), torch.optim.AdamW(theirs.parameters())
    steps = torch.optim.lr_scheduler.StepLR(stock, 10, 0.1)
    for epoch, inputs in enumerate(torch.randn(12, 5, 3)):
        flat.step(ours(inputs).square().mean(), epoch)
        stock.zero_grad()
        theirs(inputs).square().mean().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.8)
        stock.step()
        steps.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_backward_pass_of_a_recurrent_layer_starts_at_each_samples_own_end():
    layer, values = Bidirectional(nn.GRU, 3, 4), torch.randn(1, 6, 3)
    states = layer(values, torch.arange(6)[None] < 4)
    torch.testing.assert_close(states[:, :4, 4:], layer.backwards(values[:, :4].flip(1))[0].flip(1))


def test_ridge_from_sums_equals_scikit_learns_at_the_best_cross_validated_penalty():
    x, weights, folds = torch.randn(60, 20) + 1, torch.rand(60) + 0.5, torch.arange(60) % FOLDS
    y = x[:, :1] + torch.randn(60, 1)
    fit = Ridge(products(x, None, folds, weights)).fit(products(x, y, folds, weights))

    def reference(penalty, rows):
        return ReferenceRidge(float(penalty * weights[rows].sum())).fit(x[rows], y[rows, 0], weights[rows].numpy())

    def held_out(penalty):
        models = [reference(penalty, folds != fold) for fold in range(FOLDS)]
        return np.array([models[fold].predict(x[row, None])[0] for row, fold in enumerate(folds)])

    best = min(_PENALTIES, key=lambda penalty: weights.numpy() @ (held_out(penalty) - y[:, 0].numpy()) ** 2)
    np.testing.assert_allclose(fit.weights[:-1, 0], reference(best, folds >= 0).coef_, atol=1e-4)
    np.testing.assert_allclose(fit.out_of_fold(x, folds)[:, 0], held_out(best), atol=1e-4)


def test_relu_dropout_has_the_values_and_gradients_of_the_two_apart():
    inputs, upstream = torch.randn(50, 40, requires_grad=True), torch.randn(50, 40)
    torch.manual_seed(0)
    apart = dropout(inputs.relu(), 0.3, True)
    torch.manual_seed(0)
    values, scale = relu_dropout(inputs.clone(), 0.3, True)
    torch.testing.assert_close(values * scale, apart)
    torch.testing.assert_close(*(torch.autograd.grad(result, inputs, upstream) for result in (values * scale, apart)))
