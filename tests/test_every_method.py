"""One suite, run over every recipe in conf/method."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from support import METHODS, assert_same_state, fit, flat, settings, stack_of
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import priorloop
from priorloop.data.readers import Options, gather, read_file
from priorloop.errors import DivergenceError
from priorloop.experiment import fit as fit_module
from priorloop.training.graph import GraphedStep


def methods_that_take(key):
    return [name for name in METHODS if key not in settings(f"method={name}").recipe.get("refuses", {})]


def short(method):
    """A few steps of a small network."""
    config = settings(f"method={method}").config
    shorter = {"epochs": 2, "steps": 2, "hidden": 12, "batch_size": 100, "samples": 2}
    return [f"method={method}", *(f"{key}={value}" for key, value in shorter.items() if key in config)]


@pytest.mark.parametrize("method", METHODS)
def test_learns_a_small_table_at_its_defaults_and_predicts_from_its_file(wine, method):
    checkpoint = fit(f"method={method}", "data=files", "data.train=a.csv", "data.test=test.csv")
    assert checkpoint.record.accuracy[-1][0] > 0.85
    checkpoint.save(path := Path("model.ckpt"))
    predictions = priorloop.load(path).predict(wine[120:])
    truth = [predictions.classes.index(label) for label in wine.label[120:]]
    nll = -np.log(predictions.probabilities[range(len(truth)), truth]).mean()
    assert nll == pytest.approx(checkpoint.record.scores["nll"][0], rel=1e-3)


@pytest.mark.parametrize(
    ("method", "drift"), [*((each, False) for each in METHODS), ("conjugate", True), ("kron", True)]
)
def test_a_model_just_trained_predicts_as_its_file_does(wine, method, drift):
    few_steps = {"min_steps": 10} if "min_steps" in settings(f"method={method}").config else {}
    model = priorloop.train(wine[:60], wine.label[:60], method, **few_steps, **{"drift": True} if drift else {})
    model.save("model.ckpt")
    fresh, loaded = (each.predict(wine[120:]) for each in (model, priorloop.load("model.ckpt")))
    np.testing.assert_array_equal(fresh.probabilities, loaded.probabilities)


@pytest.mark.parametrize("method", METHODS)
def test_a_member_of_a_stack_is_what_it_would_be_alone(digits, method):
    config = settings(f"method={method}").config
    job = [digits, *short(method), "tasks=2", *(["replay=20"] if method in methods_that_take("replay") else [])]
    halved = [f"{key}={config[key] / 2}" for key in ("lr", "lambda") if key in config]
    jobs = [[*job, "seed=1"], [*job, "seed=1", *halved], [*job, "seed=2"]]
    alone = [fit(*each) for each in jobs]
    assert not torch.equal(flat(alone[0].state_dict), flat(alone[2].state_dict))
    for size in (2, 3):  # one seed, and then mixed seeds
        for stacked, single in zip(stack_of(*jobs[:size]).run(), alone, strict=False):
            torch.testing.assert_close(*(flat(each.state_dict) for each in (stacked, single)), atol=2e-3, rtol=1e-3)
            assert stacked.record.scores["nll"] == pytest.approx(single.record.scores["nll"], rel=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_a_member_that_goes_nan_harms_no_other(digits, method):
    job = [digits, *short(method), "tasks=2"]
    healthy, poisoned = stack_of(job, job), stack_of(job, job)
    poisoned.learner.network.theta[0] = torch.nan
    failure, survivor = poisoned.run()
    assert isinstance(failure, DivergenceError)
    assert failure.step == 1
    assert_same_state(survivor, healthy.run()[1])


@pytest.mark.parametrize("method", METHODS)
def test_resuming_after_any_minibatch_ends_bit_for_bit(digits, method):
    job = [digits, *short(method), "tasks=2", "batch_size=300", "checkpoint_seconds=0"]
    job += ["replay=20"] if method in methods_that_take("replay") else []
    saved = []
    unbroken = fit(*job, save=lambda _, checkpoint: saved.append(copy.deepcopy(checkpoint)))
    assert len(saved) == unbroken.minibatches - 1
    stack, dataset = (first := stack_of(job)).stack, first.stream.scenario.dataset
    for checkpoint in saved:
        (resumed,) = fit_module.Fit(stack, dataset, resumed=[checkpoint]).run()
        assert_same_state(resumed, unbroken)
        assert (resumed.record.history, resumed.record.scores) == (unbroken.record.history, unbroken.record.scores)


@pytest.mark.parametrize("method", METHODS)
def test_the_bare_loop_ends_where_the_trainer_does(digits, method):
    job = [digits, *short(method), "tasks=2", *(["replay=20"] if method in methods_that_take("replay") else [])]
    assert_same_state(stack_of(job).learn_bare(), fit(*job))
    poisoned = stack_of(job)
    poisoned.learner.network.theta[0] = torch.nan
    with pytest.raises(DivergenceError, match=r"step 1\b"):
        poisoned.learn_bare()


@pytest.mark.parametrize("method", methods_that_take("init"))
def test_two_commands_equal_one_run_over_both_files(wine, method):
    job = [
        *short(method),
        "data=files",
        "seed=3",
        "batch_size=20",
        *(["replay=5"] if method in methods_that_take("replay") else []),
    ]
    second = fit("data=files", "data.train=b.csv", origin=fit(*job, "data.train=a.csv"))
    assert_same_state(second, fit(*job, "data.train=[a.csv,b.csv]"))


@pytest.mark.parametrize("method", methods_that_take("init"))
def test_a_later_file_can_bring_a_new_class_and_category(wine, method):
    def read_a(run):
        schema = run.stream.scenario.dataset.schema
        return schema.encoder.read(gather(read_file(Path("a.csv"), schema.request(False, Options()))), Options())

    wine[:60].query("label != 'barbera'").assign(cask="oak").to_csv("a.csv", index=False)
    wine[60:120].assign(cask=["oak", "steel"] * 30).to_csv("b.csv", index=False)
    wine[120:].assign(cask="steel").to_csv("test.csv", index=False)
    small = [
        "hidden=12",
        "data=files",
        *(["min_steps=100"] if "min_steps" in settings(f"method={method}").config else []),
    ]
    first = fit(f"method={method}", *small, "data.train=a.csv")
    run = stack_of(
        [
            "data=files",
            "data.train=b.csv",
            "data.test=test.csv",
        ],
        origin=first,
    )
    # The classes and inputs that it has gained leave the old function as it was.
    then, now = stack_of(["data=files", "data.train=a.csv", "data.allow=repeats"], origin=first), run
    inputs = [each.stream.scenario.dataset.schema.encoder.encode(read_a(each)).T[None] for each in (then, now)]
    assert inputs[0].shape[1] < inputs[1].shape[1]
    logits = [run.learner.network.logits(each)[:, :2] for run, each in zip((then, now), inputs, strict=True)]
    torch.testing.assert_close(*(each / each.norm() for each in logits), atol=1e-6, rtol=0)  # conjugate's scale moves
    (second,) = run.run()
    assert second.schema.classes == ["barolo", "grignolino", "barbera"]
    belief = priorloop.Model(second).predict(wine.assign(cask="oak")).probabilities[:, 2]
    assert belief[wine.label == "barbera"].mean() > 1.5 * belief[wine.label != "barbera"].mean()


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"plain", "bbb"}))
def test_every_method_that_remembers_forgets_less_than_plain(digits, method):
    def outcome(*job):
        matrix = np.array(fit(digits, "tasks=3", "batch_size=20", *job).record.accuracy[1:])
        return matrix[-1, :-1].mean(), (matrix.diagonal() - matrix[-1])[:-1].mean()

    # Two methods' rates suit only far more data than 600 images.
    rates = {"recursion": ["lr=0.3"], "mesu": ["sigma_lr=10"]}
    kept, lost = outcome(f"method={method}", *rates.get(method, ()))
    plain_kept, plain_lost = outcome("method=plain")
    assert lost < plain_lost - 0.05
    assert kept > plain_kept


class Tape(TorchDispatchMode):
    """What a CUDA graph does, on a CPU: it reruns the recorded kernels on the same memory, with no Python between."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        assert operation not in (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default)
        assert operation is not torch.ops.aten.lift_fresh.default, "a copy from the host"
        result = operation(*arguments, **options or {})
        self.calls.append((operation, arguments, options or {}, result))
        return result

    @torch.inference_mode()
    def replay(self):
        for operation, arguments, options, recorded in self.calls:
            for old, new in zip(tree_leaves(recorded), tree_leaves(operation(*arguments, **options)), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.mark.parametrize("method", methods_that_take("cuda_graph"))
def test_a_replayed_step_equals_an_eager_one(digits, method, monkeypatch):
    tapes = []

    def capture(step, learner):
        state = copy.deepcopy(learner.state_dict())
        generators = [(each, each.get_state()) for each in learner.randomness.generators.values()]
        with Tape() as tape:
            loss = step()
        learner.load_state_dict(state)  # recording a graph does not run it
        for generator, position in generators:
            generator.set_state(position)
        tapes.append(tape)
        return tape.replay, loss

    monkeypatch.setattr(fit_module, "GraphedStep", lambda learner: GraphedStep(learner, capture))
    monkeypatch.setattr(fit_module, "COST_POINTS", 2)
    job = [digits, *short(method), "tasks=2", "batch_size=50"]
    eager, graphed = (stack_of([*job, "seed=0"], [*job, "seed=1"]) for _ in range(2))
    graphed.stack[0].config["cuda_graph"] = True
    for pair in zip(eager.run(), graphed.run(), strict=True):
        assert_same_state(*pair)
    assert len(tapes) == 2
