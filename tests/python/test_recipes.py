"""The recipes under docs/, run from the pages' own text."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from harness import calls, pages
from harness.heads import assert_close_in_norm
from table import _maps
from torch.testing import assert_close

import lossops

TASK_CLASSES = [1, 2, 2, 1, 2, 2]
HEIGHT, WIDTH = 12, 17


def test_the_head_trains_and_decodes():
    names = pages.run("detection.md", "head")
    assert names["pred_wh"].grad.count_nonzero() == 2
    assert names["found"].shape == (1, 100, 4)


def test_batches_that_share_a_normalizer_give_the_gradient_of_the_joined_batch():
    model, inputs = torch.nn.Linear(5, 4), torch.randn(6, 5)
    labels = torch.tensor([0, -100, -100, 1, 2, 3])
    batches = list(zip(inputs.split(3), labels.split(3), strict=True))
    pages.run("operators.md", "accumulation", lossops=lossops, model=model, batches=batches)
    joined = torch.autograd.grad(lossops.poly_loss(model(inputs), labels), model.weight)
    assert_close(model.weight.grad, joined[0])


def test_the_triplet_criterion_reaches_the_model():
    model, inputs, labels = torch.nn.Linear(5, 4), torch.randn(12, 5), torch.arange(12) % 3
    pages.run(
        "embeddings.md", "criterion", lossops=lossops, model=model, inputs=inputs, labels=labels
    )
    assert model.weight.grad.all()


@pytest.mark.parametrize("counts", [(3, 0, 5), (0, 0, 0)], ids=str)
def test_padded_lists_give_the_losses_of_the_images_one_by_one(device, counts):
    maps = [torch.randn(len(counts), c, HEIGHT, WIDTH, device=device) for c in (4, 2, 2)]
    images = [_maps.random_boxes((1, 4, HEIGHT, WIDTH), count) for count in counts]
    boxes, labels = ([x[name][0].to(device) for x in images] for name in ("boxes", "labels"))
    padded = pages.run(
        "detection.md", "lists", boxes_of_each_image=boxes, labels_of_each_image=labels
    )
    assert all((row[n:] == -1).all() for row, n in zip(padded["labels"], counts, strict=True))

    def sums(*tensors):
        one = torch.ones((), device=device)
        return torch.stack(lossops.centernet_box_loss(*tensors, normalizer=one))

    one_by_one = (sums(*(x[i][None] for x in (*maps, boxes, labels))) for i in range(len(counts)))
    assert_close(sums(*maps, padded["boxes"], padded["labels"]), sum(one_by_one))


def looped_centerpoint(heads, boxes, labels, codes):
    """CenterPoint's loss for nuScenes, object by object."""
    weights = codes.new_tensor([1] * 6 + [0.2] * 2 + [1] * 2)
    total, first = 0, 0
    for logits, regression in heads:
        classes = logits.shape[1]
        own = torch.isin(labels, torch.arange(first, first + classes))
        heatmap, index, _, offset = _maps.targets(
            boxes, torch.where(own, labels - first, -1), classes, HEIGHT, WIDTH, 0.1, 2
        )
        p = logits.sigmoid().clamp(1e-4, 1 - 1e-4)
        focal = -((1 - heatmap) ** 4 * p**2 * (1 - p).log()).sum()
        l1, objects = 0 * regression.sum(), (index >= 0).nonzero().tolist()
        for image, slot in objects:
            y, x = divmod(int(index[image, slot]), WIDTH)
            score = p[image, labels[image, slot] - first, y, x]
            focal = focal - (1 - score) ** 2 * score.log()
            target = torch.cat([offset[image, slot], codes[image, slot]])
            l1 = l1 + (weights * (regression[image, :, y, x] - target).abs()).sum()
        total = total + focal / max(1, len(objects)) + 0.25 * l1 / (len(objects) + 1e-4)
        first += classes
    return total


def test_the_centerpoint_recipe_matches_a_loop(device):
    boxes, labels = _maps.random_boxes((2, 10, HEIGHT, WIDTH), 20).values()
    labels[labels == 5] = -1  # The fourth head has no object.
    boxes[0, :3], labels[0, :3] = torch.tensor([3.0, 4, 6, 9]), torch.tensor([8, 8, 9])  # One cell.
    codes = torch.randn(2, 20, 8)
    maps = [torch.randn(2, n, HEIGHT, WIDTH) for c in TASK_CLASSES for n in (c, 10)]
    maps[0][0, 0, 0, :2] = torch.tensor([-12.0, 12.0])  # Both are past the clamp.

    def step(function, device, dtype):
        leaves = [x.to(device, dtype, copy=True).requires_grad_() for x in maps]
        heads = list(itertools.pairwise(leaves))[::2]
        loss = function(heads, boxes.to(device, dtype), labels.to(device), codes.to(device, dtype))
        return [x.cpu().double() for x in (loss, *torch.autograd.grad(loss, leaves))]

    recipe = pages.run("detection.md", "centerpoint")["centerpoint_loss"]
    expected = step(looped_centerpoint, "cpu", torch.float64)
    for found, value in zip(step(recipe, device, torch.float32), expected, strict=True):
        assert_close(found, value, rtol=0, atol=1e-5 * value.abs().max().item())


def test_the_language_model_recipes_match_plain_pytorch():
    body, head = torch.nn.Embedding(11, 4), torch.nn.Linear(4, 11)
    tokens, advantages = torch.randint(11, (2, 5)), torch.randn(2, 1)
    names = {"lossops": lossops, "F": F, "head": head, "advantages": advantages}
    first = pages.run("language_models.md", "next-token", body=body, tokens=tokens, **names)
    logits = head(body(tokens))[:, :-1].mT
    torch.testing.assert_close(first["loss"], F.cross_entropy(logits, tokens[:, 1:]))

    second = pages.run(
        "language_models.md", "policy", hidden=body(tokens), labels=first["labels"], **names
    )
    nll = F.cross_entropy(logits / 0.7, tokens[:, 1:], reduction="none")
    torch.testing.assert_close(second["loss"], (advantages * nll).mean())


def test_the_clip_loss_reaches_both_towers_and_the_scale():
    towers, logit_scale = [torch.nn.Linear(5, 4) for _ in range(2)], torch.ones(()).requires_grad_()
    names = {"image_tower": towers[0], "text_tower": towers[1], "logit_scale": logit_scale}
    batch = {"images": torch.randn(6, 5), "texts": torch.randn(6, 5)}
    pages.run("embeddings.md", "clip", lossops=lossops, **names, **batch)
    assert all(x.grad.all() for x in (logit_scale, *(tower.weight for tower in towers)))


def test_the_drop_in_class_is_one_of_the_librarys():
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    loss = pages.run("embeddings.md", "sentence-transformers", model=torch.nn.Identity())["loss"]
    assert isinstance(loss, MultipleNegativesRankingLoss)
    assert type(loss).__module__.startswith("lossops.")


@pytest.mark.slow
@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("margin", ["cosface", "arcface"])
def test_a_margin_softmax_over_a_million_classes(device, margin, bfloat16):
    recipe = pages.run("embeddings.md", "faces")
    centres, labels = torch.randn(1_000_003, 16).sign(), torch.randint(1_000_003, (8,))
    # The rows range from a confident one to one that is far from its class.
    flips = torch.arange(16) < torch.tensor([1, 1, 2, 3, 4, 6, 8, 15])[:, None]
    call = {"embeddings": centres[labels] * (1 - 2 * flips), "centres": centres, "labels": labels}

    def dense(embeddings, centres, labels):
        cosines = F.normalize(embeddings) @ F.normalize(centres).T
        own = cosines.gather(1, labels[:, None])
        angle = own.acos() + 0.5
        arc = torch.where(angle < torch.pi, angle.cos(), own - 0.5 * math.sin(0.5))
        moved = own - 0.35 if margin == "cosface" else arc
        return F.cross_entropy(64 * cosines.scatter(1, labels[:, None], moved), labels)

    def fused(**call):
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            return recipe["margin_softmax"](**call, with_margin=recipe[margin])

    call, wanted = calls.move(call, device), ["embeddings", "centres"]
    expected, derivatives = calls.step(dense, calls.cast(call, torch.float64), wanted)
    loss, gradients = calls.step(fused, call, wanted)
    assert_close(loss, expected, check_dtype=False, rtol=5e-5, atol=0)
    for name in wanted:
        assert_close_in_norm(gradients[name], derivatives[name], 1e-2 if bfloat16 else 2e-4, name)
