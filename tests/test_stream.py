import gzip
import hashlib
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage
from support import fit, stack_of

import priorloop.data
from priorloop.data.schedule import Schedule


def stream_of(*overrides):
    return stack_of(["method=plain", "epochs=2", "batch_size=64", *overrides]).stream


def minibatches(stream, task):
    return [stream.minibatch(position) for position in stream.positions() if position.task == task]


def first_test_images(stream, task):
    return next(stream.evaluation_pass(stream.tasks[task], stream.tasks[task].split.test, 0)).inputs[0].T


def as_set(batches):
    return sorted(
        map(tuple, torch.cat([torch.cat([batch.inputs, batch.targets], 1) for batch in batches], 2)[0].T.tolist())
    )


def test_the_packaged_mnist_is_the_official_one():
    folder = Path(priorloop.data.__file__).parent / "mnist"
    digests = {hashlib.md5(gzip.decompress(path.read_bytes())).hexdigest()[:12] for path in folder.glob("*.gz")}
    assert digests == {"6bbc9ace898e", "a25bea736e30", "2646ac647ad5", "27ae3e4e0951"}


def test_each_epoch_holds_every_example_once_in_a_new_order(digits):
    stream = stream_of(digits)
    batches = minibatches(stream, 1)
    assert as_set(batches[:10]) == as_set(batches[10:]) == as_set(stream.training_pass(1))
    assert not torch.equal(batches[0].inputs, batches[10].inputs)


def test_a_seed_gives_every_method_the_same_permutations(digits):
    plain, other_method, other_seed = stream_of(digits), stream_of(digits, "method=kron"), stream_of(digits, "seed=1")
    original = plain.scenario.dataset.inputs[600:]
    assert torch.equal(first_test_images(plain, 0), original)
    assert torch.equal(first_test_images(plain, 2), first_test_images(other_method, 2))
    for different in (original, first_test_images(plain, 1), first_test_images(other_seed, 2)):
        assert not torch.equal(first_test_images(plain, 2), different)
    assert sorted(first_test_images(plain, 2).T.tolist()) == sorted(original.T.tolist())


def test_rotation_matches_scipy(digits):
    stream = stream_of(digits, "scenario=rotated", "angle=15")
    images = first_test_images(stream, 0)[:, :-1].view(-1, 8, 8)
    expected = ndimage.rotate(images, 30, axes=(1, 2), reshape=False, order=1, mode="grid-constant")
    np.testing.assert_allclose(first_test_images(stream, 2), np.c_[expected.reshape(-1, 64), np.ones(300)], atol=1e-5)


@pytest.mark.parametrize(
    ("scenario", "labels", "competing"),
    [("split_task", [4, 5], [4, 5]), ("split_domain", [0, 1], [0, 1]), ("split_class", [4, 5], [0, 1, 2, 3, 4, 5])],
)
def test_split_scenarios(digits, scenario, labels, competing):
    batch = minibatches(stream_of(digits, f"scenario={scenario}"), 2)[0]
    assert batch.targets[0].argmax(0).unique().tolist() == labels
    open_classes = batch.masked(torch.zeros_like(batch.targets)[:, :, None]).softmax(1)[0, :, 0].sum(1)
    assert open_classes.nonzero().flatten().tolist() == competing


def test_a_split_divides_all_classes_among_its_tasks(digits):
    stream = stream_of(digits, "scenario=split_task", "tasks=3")
    classes = [stream.scenario.dataset.labels[task.split.train].unique().tolist() for task in stream.tasks]
    assert classes == stream.scenario.heads == [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9]]


def test_flips_and_crops_are_whole_shifts_of_each_image_or_its_mirror(digits):
    plain, changed = (minibatches(stream_of(digits, *more), 0)[0] for more in ([], ["flip=true", "crop=1"]))
    assert torch.equal(plain.targets, changed.targets)
    assert (changed.inputs[0, -1] == 1).all()
    found = set()
    for before, after in zip(
        *(each.inputs[0, :-1].T.reshape(-1, 8, 8).numpy() for each in (plain, changed)), strict=True
    ):
        options = {
            (down, across, step): np.pad(before, 1)[down : down + 8, across : across + 8][:, ::step]
            for down in range(3)
            for across in range(3)
            for step in (1, -1)
        }
        found.add(next(key for key, image in options.items() if np.array_equal(image, after)))
    assert len(found) > 14


def test_validation_rows_are_stratified_and_never_trained_on(digits):
    stream = stream_of(digits, "data.validation=0.2")
    split, labels = stream.tasks[0].split, stream.scenario.dataset.labels
    assert sorted(torch.cat(split).tolist()) == list(range(900))
    assert (labels[split.validation].bincount() - 0.2 * labels[:600].bincount()).abs().max() <= 0.5


def test_joint_trains_on_all_tasks_so_far(digits):
    stream = stream_of(digits, "method=joint", "epochs=1")
    assert as_set(minibatches(stream, 1)) == as_set([*stream.training_pass(0), *stream.training_pass(1)])


def test_replay_keeps_n_examples_a_task_and_curbs_forgetting(digits):
    job = [digits, "method=plain", "scenario=split_class", "batch_size=16", "epochs=20"]
    forgetful, replaying = fit(*job), fit(*job, "replay=20")
    assert replaying.replay[1].floor_divide(2).bincount().tolist() == [20] * 5
    assert np.mean(forgetful.record.accuracy[-1]) < 0.3
    assert np.mean(replaying.record.accuracy[-1]) > 0.7


def test_the_schedule_follows_the_datas_size():
    small, large = Schedule(epochs=10, batch_size=250, min_steps=600).stages([50, 600_000])
    assert (small.stop, large.epochs) == (600, 10)
    stages = Schedule(epochs=1, batch_size=250, min_steps=600, tapers=True).stages([50] * 3, [1, 0.5, 0.001])
    assert [stage.epochs for stage in stages] == [600, 300, 30]
    small, large = Schedule(epochs=1, batch_size=250, min_batches=100).stages([50, 600_000])
    assert (small.batch_size, large.batch_size) == (4, 250)
