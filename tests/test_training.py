"""The loop, without Ray: several workers, checkpoints, fine-tuning and the recipe."""

import math
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.toy import SIZE, eager, in_a_team, rectangles
from tinywatch.model import checkpoint
from tinywatch.model.dataset import Dataset, Sample, Truth, pad
from tinywatch.model.decoding import Query
from tinywatch.model.errors import TinywatchError
from tinywatch.model.layout import FAST_AND_FINE, TEXTBOOK, Size
from tinywatch.model.loss import make_targets, ssd_loss
from tinywatch.model.metrics import SCORING, ap50
from tinywatch.model.recipe import Recipe, best_overlaps, choose_crop, choose_spec
from tinywatch.model.training import MAX_GRADIENT_NORM, Trainer, fit

CPU = torch.device("cpu")


def samples_of(truths, size=SIZE):
    return [Sample(Path(str(n)), None, size, truth, n) for n, truth in enumerate(truths)]


@pytest.mark.parametrize("boxes", [(1, 2, 2, 2, 0, 1), (1, 2, 2, 0, 0, 0)])
def test_two_workers_give_the_gradients_of_one(toy, exact, boxes, monkeypatch):
    monkeypatch.setattr("tinywatch.model.training.mixed_precision_pays", lambda _: False)
    counts = np.array([len(truth.labels) for truth in toy.data.truths])
    batch = [np.flatnonzero(counts == count)[place] for place, count in enumerate(boxes)]
    anchors = torch.from_numpy(toy.spec.anchors_cxcywh())

    def prepared(chosen, team=None):
        trainer = Trainer(Recipe(toy.spec, SIZE), toy.data, CPU, team, earlier=exact)
        trainer.network.eval()  # freezes BatchNorm
        truths = map(torch.from_numpy, pad([toy.data.truths[n] for n in chosen]))
        pictures = torch.from_numpy(toy.data.pictures[chosen]).permute(0, 3, 1, 2) / 255
        return trainer, pictures, make_targets(anchors, *truths)

    def gradients(team):
        trainer, *shard = prepared(batch[team.rank * 3 :][:3], team)
        trainer.find_gradients(*shard, [])
        return [weight.grad for weight in trainer.network.parameters()]

    plain, pictures, targets = prepared(batch)
    (ssd_loss(*plain.network(pictures), targets).sum() / len(targets.boxes_xyxy)).backward()
    assert torch.nn.utils.clip_grad_norm_(plain.network.parameters(), MAX_GRADIENT_NORM) > 0.1
    for found in in_a_team(gradients):
        for own, weight in zip(found, plain.network.parameters(), strict=True):
            torch.testing.assert_close(own, weight.grad, rtol=1e-3, atol=1e-5)


def test_workers_with_different_clocks_and_deadlines_stop_on_the_same_step(toy):
    def steps(team):
        trainer = Trainer(Recipe(toy.spec, SIZE, 0.3 / (1 + 9 * team.rank)), toy.data, CPU, team)
        by_time = len([*trainer.steps()])
        trainer.progress.seconds, trainer.progress.done = math.inf, 0
        return by_time, len([*trainer.steps(lambda: team.rank == 1)])

    first, second = in_a_team(steps)
    assert first == second
    assert first[1] == 1


def test_a_run_from_a_checkpoint_ends_as_an_unbroken_one(toy):
    recipe = Recipe(toy.spec, Size(64, 64), epochs=1)
    broken, resumed = (Trainer(recipe, toy.data, CPU) for _ in range(2))
    assert 0 < [*islice(broken.steps(), 4)][-1].done < 1
    checkpoint.restore(resumed, saved := checkpoint.save(broken))
    assert [*resumed.steps()][-1].done == 1
    torch.testing.assert_close(
        resumed.trained().state_dict(), fit(recipe, toy.data, CPU).state_dict(), rtol=0, atol=0
    )
    with pytest.raises(TinywatchError, match="checkpoint: it is damaged"):
        checkpoint.restore(resumed, saved[:-9])


def test_fine_tuning_keeps_known_classes_by_name_and_learns_a_new_one(toy, exact):
    def with_green(data):
        """Red becomes green, which is class 2, and blue class 1."""
        red = (data.pictures == (230, 30, 30)).all(axis=-1, keepdims=True)
        truths = [Truth(one.boxes_xyxy, 3 - one.labels) for one in data.truths]
        return Dataset(np.where(red, np.uint8([30, 230, 30]), data.pictures), truths)

    data, unseen = with_green(toy.data), with_green(toy.unseen)
    spec = choose_spec(samples_of(data.truths), ("BLUE", "green"), earlier=exact.spec)
    assert spec == replace(toy.spec, classes=("BLUE", "green"))
    recipe = Recipe(spec, SIZE, epochs=4)
    tuned, fresh = (Trainer(recipe, data, CPU, earlier=one) for one in (exact, None))
    before = eager(spec, tuned.trained(), unseen.pictures, Query(0.1, class_ids=(0,)))
    blue = [Truth(t.boxes_xyxy[t.labels == 1], t.labels[t.labels == 1]) for t in unseen.truths]
    assert ap50(before, blue, 2) > 0.9
    scores = []
    for trainer in tuned, fresh:
        assert [*trainer.steps()]
        scores.append(
            ap50(eager(spec, trainer.trained(), unseen.pictures, SCORING), unseen.truths, 2)
        )
    assert scores[0] > max(0.85, scores[1])


def test_fine_tuning_on_boxes_of_another_size_fits_new_anchors(toy, exact):
    truths = [Truth(np.float32([[0.5, 0.5, 0.55, 0.99]]), np.array([1]))] * 20
    spec = choose_spec(samples_of(truths), ("pole",), earlier=exact.spec)
    assert best_overlaps(spec, truths)[0].mean() > best_overlaps(exact.spec, truths)[0].mean()
    network = Trainer(Recipe(spec, SIZE), toy.data, CPU, earlier=exact).trained()
    torch.testing.assert_close(network.stages.state_dict(), toy.network.stages.state_dict())


def test_the_smallest_class_sets_the_input_and_the_largest_the_crop():
    def truths(*sides):
        boxes = np.float32([[0.1, 0.1, 0.1 + side, 0.1 + side] for side in sides])
        return [Truth(boxes, np.unique(sides, return_inverse=True)[1] + 1)] * 10

    def chosen(*sides, **options):
        spec = choose_spec(samples_of(truths(*sides), Size(2000, 2000)), ("a", "b"), **options)
        return spec.input_size, choose_crop(spec, truths(*sides)), spec.layout == FAST_AND_FINE

    assert chosen(0.04) == ((448, 448), (160, 128), False)
    assert chosen(0.04, *[0.55] * 30) == ((448, 448), (256, 256), False)
    assert chosen(0.015) == ((640, 640), (160, 128), True)
    assert chosen(0.04, arch=TEXTBOOK) == ((256, 256), (256, 256), False)


@pytest.mark.parametrize("size", [Size(256, 192), Size(96, 64)], ids=["crops", "a finer map"])
def test_what_is_learned_holds_on_whole_pictures(size):
    data, unseen = rectangles(128, 0, Size(256, 192)), rectangles(30, 1, Size(256, 192))
    spec = choose_spec(samples_of(data.truths), ("red", "blue"), size=size)
    assert (spec.layout == FAST_AND_FINE) == (size.width == 96)

    def scaled(pictures):
        return np.stack([Image.fromarray(one).resize(size) for one in pictures])

    recipe = Recipe(spec, Size(96, 64), epochs=3 if size.width > 96 else 25)
    network = fit(recipe, Dataset(scaled(data.pictures), data.truths), CPU)
    assert ap50(eager(spec, network, scaled(unseen.pictures), SCORING), unseen.truths, 2) > 0.8
