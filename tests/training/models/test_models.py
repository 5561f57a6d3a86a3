import math

import pytest
import torch

from fourview_training.models.attention import CrossAttention
from fourview_training.models.contrast import contrastive_loss, patch_size
from fourview_training.models.factory import build_network
from fourview_training.recipes.recipe import load_recipe


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def network(model, *overrides):
    built = build_network(model, load_recipe(model, overrides=["view_size=64", *overrides]), download=False)
    for name, parameter in built.named_parameters():
        if name.startswith("attention"):
            torch.nn.init.normal_(parameter, std=0.03)
    return built.eval()


def views(count, batch=2):
    return torch.randint(256, (batch, count, 64, 64), dtype=torch.uint8)


def test_fvnet_has_the_papers_size():
    parameters = sum(parameter.numel() for parameter in network("fvnet").parameters())
    assert parameters * 4 / 2**20 == pytest.approx(71.59, abs=0.01)


def test_attention_is_equations_5_and_6_with_a_residual():
    channels, heads, length = 12, 3, 5
    attention = CrossAttention(channels, heads)
    for parameter in attention.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    tokens = {"left": torch.randn(length, channels), "right": torch.randn(length, channels)}
    outputs = dict(zip(tokens, attention(tokens["left"][None], tokens["right"][None]), strict=True))
    size = channels // heads

    def part(side, position, which, head):
        start = "qkv".index(which) * channels + head * size
        return getattr(attention, side).qkv(tokens[side][position])[start : start + size]

    for own, other in (("left", "right"), ("right", "left")):
        for i in range(length):
            merged = []
            for head in range(heads):
                query = part(own, i, "q", head)
                weights = [
                    torch.exp(query @ part(other, j, "k", head) / math.sqrt(size)) for j in range(length)
                ]
                merged.append(
                    sum(weights[j] / sum(weights) * part(other, j, "v", head) for j in range(length))
                )
            expected = tokens[own][i] + getattr(attention, own).out(torch.cat(merged))
            torch.testing.assert_close(outputs[own][0, i], expected, atol=1e-4, rtol=1e-4)


def test_the_contrastive_loss_is_equations_7_to_10():
    maps, normal = torch.randn(3, 2, 40, 20, 4) + 0.3, torch.tensor([True, False, False])
    losses = []
    for exam, is_normal in zip(maps, normal, strict=True):
        left, right = (
            [side[y : y + 5, x : x + 5].flatten() for y in range(0, 40, 5) for x in range(0, 20, 5)]
            for side in exam
        )
        total = 0
        for x in left:
            similar = [float((x / (x.norm() + 1e-6)) @ (y / (y.norm() + 1e-6))) for y in right]
            pull, push = math.exp(-max(similar) / 0.5), math.exp(min(similar) / 0.5)
            total += pull / len(left) if is_normal else (pull + push) / (2 * len(left))
        losses.append(total)
    assert contrastive_loss(maps, normal).item() == pytest.approx(sum(losses) / 3, rel=1e-5)


@pytest.mark.parametrize(
    ("shape", "size"), [((40, 20), 5), ((16, 8), 2), ((8, 4), 1), ((40, 16), 4), ((14, 7), 1)]
)
def test_patches_tile_the_map(shape, size):
    assert patch_size(*shape) == size


@pytest.mark.parametrize(("model", "count"), [("fvnet", 4), ("dualview", 2)])
def test_the_heat_map_is_autograds_grad_cam(model, count):
    built, batch = network(model, "backbone=resnet18"), views(count)
    built.calibrate(1 if built(batch)[1].any() else -1, 0)  # random weights may leave nothing after the ReLU
    maps = built.forward_maps(batch).detach().requires_grad_()
    built.forward_head(built.pool(maps)).sum().backward()
    expected = (maps * maps.grad.mean((2, 3), keepdim=True)).sum(-1).relu().reshape(2, count, 2, 2)
    assert expected.max() > 0
    torch.testing.assert_close(built(batch)[2], built.pool(maps))
    torch.testing.assert_close(built(batch)[1], expected, atol=1e-5 * expected.max().item(), rtol=1e-3)


def test_calibration_is_folded_into_the_logit():
    built, batch = network("fvnet", "backbone=resnet18"), views(4)
    before = built(batch)[0]
    built.calibrate(2, -1)
    torch.testing.assert_close(built(batch)[0], 2 * before - 1)


@pytest.mark.parametrize(
    "backbone", ["mobilenetv2_100", "convnext_atto", "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"]
)
def test_other_backbones(backbone):
    logits, heatmap, _ = network("fvnet", f"backbone={backbone}")(views(4))
    assert logits.shape == (2, 2) and heatmap.shape[:2] == (2, 4) and heatmap.shape[2] == heatmap.shape[3]
