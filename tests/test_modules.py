"""Any nn.Module as a model: its maths against loops and against the stacked MLP, and its life in a checkpoint."""

import copy
import pickle
import sys
from pathlib import Path

import modules
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from sklearn.datasets import load_digits
from support import METHODS, ROOT, assert_same_state, command, fit, flat, refusal, settings, stack_of, train
from torch import nn
from torch.utils.data import TensorDataset

import priorloop
from priorloop.batch import Batch
from priorloop.methods.curvature import add_kronecker_factors, diagonal_fisher
from priorloop.models import MLP, ModuleModel
from priorloop.models.binding import gather
from priorloop.posteriors import GaussianPosterior, KroneckerPosterior, Posterior
from priorloop.randomness import Randomness
from priorloop.settings.combinations import check_combinations

TAKE_MODULES = [name for name in METHODS if name != "conjugate"]
TAKE_ANY_LAYER = [name for name in TAKE_MODULES if name != "kron_online"]
CONVNET = "model._target_=modules.convnet"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def images():
    x, y = load_digits(return_X_y=True)
    return torch.tensor(x / 16, dtype=torch.float32).view(-1, 1, 8, 8)[:600], torch.tensor(y)[:600]


def model_of(module, x):
    return ModuleModel(module, lambda module, x: module(x), x)


def batch_of(model, x):
    return Batch(x, torch.zeros(1, model.classes, len(x)), None, torch.tensor(float(len(x))), torch.tensor(1.0))


def class_gradients(module, example, tensors):
    """For each class, its probability and the gradients of its log-probability."""
    for log_probability in module.eval()(example[None])[0].log_softmax(0):
        yield log_probability.exp().item(), torch.autograd.grad(log_probability, tensors(), retain_graph=True)


@pytest.mark.parametrize("method", TAKE_MODULES)
def test_the_mlp_as_a_module_learns_what_the_stacked_one_does(digits, method, monkeypatch):
    config = settings(f"method={method}").config
    shorter = {
        "epochs": 3,
        "steps": 2,
        "samples": 2,
        "sigma0": 0.1,
        "smoothing": 0.2,
        "lambda": config.get("lambda"),
        "lr": config["lr"],
        "batch_size": 500,
    }
    job = [
        digits,
        f"method={method}",
        "tasks=2",
        *(f"{key}={value}" for key, value in shorter.items() if key in config),
    ]
    stacked = stack_of([*job, "hidden=[12,7]"])
    module = modules.mlp(10)
    for layer, matrix in zip(module[1::2], stacked.learner.network.layers(stacked.learner.network.mean), strict=True):
        layer.load_state_dict({"weight": matrix[0, :, :-1], "bias": matrix[0, :, -1]})
    monkeypatch.setattr(ModuleModel, "starts_at_prior", MLP.starts_at_prior)
    start = stacked.learner.network.theta[0].clone()
    (expected,), (found,) = (
        stacked.run(evaluate=False),
        stack_of([*job, "model.name=own"], module=module).run(evaluate=False),
    )
    assert (flat(expected.state_dict) - start).abs().max() > 0.003
    torch.testing.assert_close(flat(found.state_dict), flat(expected.state_dict), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Conv2d(2, 3, 3, stride=2, padding=1), (2, 5, 6)),
        (
            lambda: nn.Conv2d(2, 3, (2, 3), dilation=(1, 2), padding="same", padding_mode="reflect", bias=False),
            (2, 5, 6),
        ),
        (lambda: nn.Conv1d(2, 3, 3, padding=2, padding_mode="circular"), (2, 7)),
        (lambda: nn.Conv3d(1, 2, 2, padding="valid"), (1, 3, 4, 3)),
        (lambda: nn.Linear(4, 3), (5, 4)),
    ],
)
def test_a_shared_layers_factors_match_a_loop_over_examples(layer, shape):
    layer, x = layer(), torch.randn(4, *shape)
    module = nn.Sequential(layer, nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(layer(x)[0].numel(), 3))
    network = KroneckerPosterior(model := model_of(module, x), Randomness([0]), 1)
    add_kronecker_factors(network, [batch_of(model, x)] * 300, Randomness([0]).seek())

    unit_axis = -1 if isinstance(layer, nn.Linear) else 1
    expected_inputs, expected_outputs, expected_trace = 0, 0, 0
    for example in x:
        # The first unit's output at a position, differentiated by its weights, is that position's patch.
        output = layer(example[None])
        patches = []
        for value in output.select(unit_axis, 0).flatten():
            parts = torch.autograd.grad(value, list(layer.parameters()), retain_graph=True)
            patches.append(torch.cat([part[0].flatten() for part in parts]))
        expected_inputs += torch.stack(patches).T @ torch.stack(patches) / len(patches)
        for log_probability in module[1:](output.clone())[0].log_softmax(0):
            g, *at_weights = torch.autograd.grad(log_probability, [output, *layer.parameters()], retain_graph=True)
            expected_trace += log_probability.exp().item() * sum(each.square().sum() for each in at_weights)
            g = g.movedim(unit_axis, -1).flatten(0, -2)
            expected_outputs += log_probability.exp().item() * g.T @ g
    inputs, outputs = network.factors[0].inputs[0] / 300, network.factors[0].outputs[0] / 300
    torch.testing.assert_close(inputs, expected_inputs, atol=1e-3, rtol=1e-3)
    assert (outputs / outputs.trace() - expected_outputs / expected_outputs.trace()).norm() < 0.04
    assert (inputs.trace() * outputs.trace() / 4).item() == pytest.approx(expected_trace.item(), rel=0.15)


@pytest.mark.parametrize("kind", ["convnet", "transformer"])
def test_the_diagonal_fisher_matches_a_loop_over_examples(kind):
    module, x = (
        (modules.convnet((1, 3, 3), 3, 2), torch.randn(5, 1, 3, 3))
        if kind == "convnet"
        else (modules.Transformer(), torch.randint(20, (5, 4)))
    )
    network = Posterior(model := model_of(module, x), Randomness([0]))
    estimate = diagonal_fisher(network, [batch_of(model, x)] * 400, Randomness([0]).seek()) / 400
    exact = sum(
        probability * gather(model.bindings, gradients).square()
        for example in x
        for probability, gradients in class_gradients(module, example, lambda: model.parameters)
    )
    for found, expected in zip(model.split(estimate), model.split(exact), strict=True):
        assert (found - expected).norm() < 0.2 * expected.norm() + 1e-9


def test_a_factor_that_is_too_wide_is_the_whole_ones_diagonal(monkeypatch):
    module, x = modules.mlp(10), torch.randn(30, 64)
    factors = []
    for widest in (100, 11):
        monkeypatch.setattr(ModuleModel, "widest_factor", widest)
        network = KroneckerPosterior(model := model_of(module, x), Randomness([0]), 1)
        add_kronecker_factors(network, [batch_of(model, x)], Randomness([0]).seek())
        factors.append(network.factors[0])
    torch.testing.assert_close(factors[1].inputs[0, 0], factors[0].inputs[0].diag())
    torch.testing.assert_close(factors[1].outputs[0, 0], factors[0].outputs[0].diag())
    assert network.standard_deviation().isfinite().all()


def test_a_convolutions_gaussian_samples_have_the_literal_spread():
    module, x = nn.Sequential(nn.Conv1d(1, 1, 2), nn.Flatten()), torch.tensor([[[1.0, 2, -1]]])
    network = GaussianPosterior(model := model_of(module, x), Randomness([0]), 2000, 0.5)
    noise = model.noise(Randomness([0]).seek(), 2000, 1)
    samples = model.noisy_pass(network.mean, network.variance, x, noise, training=False).logits[0, :, :, 0]
    patches = torch.tensor([[1.0, 2, 1], [2, -1, 1]])  # positions share their weights, and so are correlated
    torch.testing.assert_close(samples.cov(), 0.25 * patches @ patches.T, atol=0.12, rtol=0)


def test_each_kind_of_layer_is_treated_and_reported():
    x = torch.randint(20, (200, 5))
    module = modules.Transformer()
    before = copy.deepcopy(module.state_dict())
    model = priorloop.train(x, x[:, 0] % 3, model=module, epochs=2).update(x, x[:, 1] % 3)
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)
    assert set(model.treatment) == {
        "Linear: Kronecker factors (encoder.linear1, encoder.linear2, twice and 1 more)",
        "Embedding: a diagonal (embedding.weight)",
        "MultiheadAttention: a diagonal (encoder.self_attn.in_proj_weight, encoder.self_attn.in_proj_bias)",
        "NonDynamicallyQuantizableLinear: a diagonal "
        "(encoder.self_attn.out_proj.weight, encoder.self_attn.out_proj.bias)",
        "LayerNorm: a diagonal (encoder.norm1.weight, encoder.norm1.bias, encoder.norm2.weight and 1 more)",
        "Linear: a diagonal (left.weight, left.bias, right.bias and 2 more)",
        "Frozen: left alone, and not stored (frozen.weight, frozen.bias)",
    }
    trained = model.module()
    assert trained.left.weight is trained.right.weight
    assert [name for name, value in trained.state_dict().items() if torch.equal(value, before[name])] == [
        "frozen.weight",
        "frozen.bias",
    ]
    model.save("model.ckpt")
    assert not [name for name in torch.load("model.ckpt")["state_dict"] if "frozen" in name]
    with pytest.raises(priorloop.PriorloopError, match="other frozen weights"):
        priorloop.load("model.ckpt", model=modules.Transformer())


@pytest.mark.parametrize(
    "method", [*(name for name in TAKE_ANY_LAYER if name not in ("plain", "bbb")), "plain replay=50"]
)
def test_on_a_convnet_every_method_that_remembers_forgets_less_than_plain(digits, method):
    def first_task(method):
        fewer = [f"{key}=2" for key in ("samples", "steps") if key in settings(*f"method={method}".split()).config]
        job = [
            digits,
            CONVNET,
            *f"method={method}".split(),
            *fewer,
            "tasks=2",
            "epochs=5",
            "batch_size=50",
            "evaluations=1",
        ]
        (_, (learnt, _), (kept, second)) = fit(*job).record.accuracy
        assert min(learnt, second) > 0.6
        return learnt - kept

    assert first_task(method) < first_task("plain") - 0.05


@pytest.mark.parametrize("method", ["kron", "gradscale samples=2", "lwf", "si replay=9"])
def test_resuming_a_module_with_dropout_and_batch_norm_is_bit_for_bit(digits, method):
    job = [
        digits,
        CONVNET,
        *f"method={method}".split(),
        "tasks=2",
        "epochs=1",
        "batch_size=200",
        "flip=true",
        "checkpoint_seconds=0",
    ]
    saved, outside = [], torch.get_rng_state()
    unbroken = fit(*job, evaluate=False, save=lambda _, checkpoint: saved.append(copy.deepcopy(checkpoint)))
    assert torch.equal(outside, torch.get_rng_state())
    assert len(saved) == 5
    for checkpoint in saved:
        torch.rand(1)
        assert_same_state(stack_of(job, resumed=[checkpoint]).run(evaluate=False)[0], unbroken)
    # Running statistics move in the first task, and only then.
    means = [each.state_dict["model.1.running_mean"] for each in (saved[1], saved[2], unbroken)]
    assert (torch.equal(means[0], means[1]), torch.equal(means[1], means[2])) == (False, True)


@pytest.mark.parametrize("method", ["vcl", "mesu"])
def test_a_gaussian_prior_leaves_pretrained_weights_that_the_data_says_nothing_of(method):
    module, x = nn.Sequential(nn.Embedding(9, 4), nn.Flatten(), nn.Linear(4, 2)), torch.randint(2, (40, 1))
    trained = priorloop.train(x, x[:, 0], method, model=module, samples=1, epochs=30).module()
    torch.testing.assert_close(trained[0].weight[2:], module[0].weight[2:], atol=1e-6, rtol=0)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("method", ["kron", "gradscale"])
def test_odd_but_ordinary_modules(method):
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.head = nn.Embedding(4, 3, sparse=True), nn.utils.weight_norm(nn.Linear(3, 2))
            self.backbone = nn.BatchNorm1d(3).requires_grad_(False).eval()

        def forward(self, tokens):
            return self.head(self.backbone(self.embedding(tokens)[:, 0])).squeeze()

    x = torch.arange(33)[:, None] % 4
    model = priorloop.train(x, x[:, 0] % 2, method, model=Odd(), epochs=30, batch_size=32)
    assert model.predict(x).prediction.tolist() == ([0, 1] * 17)[:33]
    assert not model.module().backbone.running_mean.any()


def test_python_trains_updates_saves_and_loads_a_module(images):
    x, y = images
    late = y < 3
    model = priorloop.train(x[~late], y[~late], model=modules.convnet(), epochs=8, batch_size=50)
    model.update(TensorDataset(x[:400], y[:400]))
    predictions = model.predict(x[400:])
    assert (predictions.prediction == y[400:].numpy()).mean() > 0.8
    assert predictions.epistemic.min() > 0
    # Label k is output k, though 0 to 2 came late.
    assert (model.module()(x[400:]).argmax(1) == y[400:]).float().mean() > 0.8
    model.save("model.ckpt")
    for again in (priorloop.load("model.ckpt", model=modules.convnet()), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(again.predict(x[400:]).probabilities, predictions.probabilities)

    for other, message in [
        (None, "module of your own"),
        (modules.convnet(width=4), "another architecture: 0 is 8 × 10 there, and 4 × 10 here"),
    ]:
        with pytest.raises(priorloop.PriorloopError, match=message):
            priorloop.load("model.ckpt", model=other)
    (other := modules.convnet())[2] = nn.Tanh()
    with pytest.raises(priorloop.PriorloopError, match="2 is ReLU there, and Tanh here"):
        priorloop.load("model.ckpt", model=other)
    with pytest.raises(priorloop.PriorloopError, match="gives 10 logits, but there are 12 classes"):
        model.update(x, y + 2)


@pytest.mark.parametrize("model", ["mlp", "cnn", "own"])
def test_a_torch_dataset_gives_what_its_tensors_do(images, model):
    x, y = images
    given = modules.convnet() if model == "own" else model
    arrays = x if model == "own" else x.movedim(1, -1)
    first, second = (priorloop.train(*data, model=given, epochs=1) for data in ([arrays, y], [TensorDataset(x, y)]))
    np.testing.assert_array_equal(
        first.predict(arrays).probabilities, second.predict(TensorDataset(x, y)).probabilities
    )


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (lambda: modules.convnet(classes=4), "gives 4 logits, but there are 10 classes"),
        (lambda: nn.Conv2d(1, 10, 3), r"gives shape \(3, 10, 6, 6\)"),
        (lambda: nn.Linear(5, 10), "fails on these inputs: mat1 and mat2"),
        (lambda: modules.convnet().requires_grad_(False), "no trainable parameter"),
    ],
)
def test_a_module_that_does_not_fit_is_refused(images, module, message):
    with pytest.raises(priorloop.PriorloopError, match=message):
        priorloop.train(*images, model=module())


def test_factors_too_large_for_memory_are_refused_before_training(images, monkeypatch):
    monkeypatch.setattr("priorloop.machine.free_memory", lambda: 10**8)
    module = nn.Sequential(nn.Flatten(), nn.Linear(64, 2400), nn.Linear(2400, 10))
    with pytest.raises(priorloop.PriorloopError, match=r"GB of memory.*method=ewc"):
        priorloop.train(*images, model=module)
    assert priorloop.train(*images, "ewc", model=module, epochs=1).classes


def test_the_command_line_takes_a_module_and_its_checkpoint_never_imports_it(digits, capsys, monkeypatch):
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/mine.yaml").write_text("_target_: modules.convnet\nwidth: 4\n")
    job = [digits, "scenario=single", "epochs=10", "batch_size=50"]
    outcome = train(*job, "--config-dir", "conf", "model=mine", "method=kron")
    assert "BatchNorm2d: a diagonal (1.weight, 1.bias)" in capsys.readouterr().out
    assert outcome["average_accuracy"] > 0.85
    typed = [CONVNET, "model.width=4"]
    assert train(*job, *typed, "init=run/model.ckpt", folder="next")["initial_accuracy"] == outcome["accuracy"][-1]
    predict = ["predict", "checkpoint=run/model.ckpt", f"input={digits.partition('=')[2]}/t10k-images-idx3-ubyte"]
    command(*predict, "output=a.csv", *typed)
    command(*predict, "output=b.csv", "model=conf/model/mine.yaml")
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), pd.read_csv("b.csv"))

    assert "has model.width=4" in refusal(*predict, "output=c.csv", CONVNET)
    assert "has model.width=4" in refusal("train", *job, "init=run/model.ckpt", CONVNET)

    monkeypatch.delitem(sys.modules, "modules")
    assert "as model._target_=" in refusal(*predict, "output=c.csv")
    assert "Name it again" in refusal("train", *job, "init=run/model.ckpt")
    assert "modules" not in sys.modules


def test_a_built_in_model_is_inherited_and_gains_a_class(images):
    x, y = images[0][:, 0].numpy(), images[1].numpy()
    priorloop.train(
        x[y < 9], y[y < 9], model="cnn", epochs=1, **{"model.dropout": 0.2, "trainer.precision": "bf16-mixed"}
    ).save("a.ckpt")
    model = priorloop.load("a.ckpt").update(x, y, epochs=15, allow="repeats")
    assert (model.module()[-1].out_features, model.module()[-2].p) == (10, 0.2)
    assert (model.predict(x[y == 9]).prediction == 9).mean() > 0.5


def test_users_callbacks_and_loggers_follow_our_trainer(images, digits):
    class Spy(Callback):
        def __init__(self, stop=False):
            self.losses, self.stop = [], stop

        def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
            self.losses.append(outputs["loss"].item())
            trainer.should_stop = self.stop

    spy, saver = Spy(), ModelCheckpoint("saved", every_n_train_steps=30)
    priorloop.train(images[0].flatten(1), images[1], epochs=20, callbacks=[spy, saver], logger=CSVLogger("logs"))
    assert len(spy.losses) == 60
    assert pd.read_csv("logs/lightning_logs/version_0/metrics.csv").train_loss.tolist() == pytest.approx(
        [spy.losses[49]]
    )
    assert Path(saver.best_model_path).name == "epoch=0-step=60.ckpt"
    with pytest.raises(priorloop.PriorloopError, match="a callback stopped the run"):
        priorloop.train(images[0].flatten(1), images[1], callbacks=[Spy(stop=True)])

    outcome = train(
        digits, "epochs=1", "trainer.logger._target_=lightning.pytorch.loggers.CSVLogger", "trainer.logger.save_dir=cli"
    )
    assert pd.read_csv("cli/lightning_logs/version_0/metrics.csv").accuracy_3.iloc[-1] == pytest.approx(
        outcome["accuracy"][-1][-1]
    )


def test_a_step_is_limited_while_running_statistics_are_held(images):
    x, y = images
    model = priorloop.train(x[:300], y[:300], "si", model=modules.convnet(), epochs=2)
    before = flat(model._checkpoint.state_dict)
    after = flat(model.update(30 * x[300:400], y[300:400], epochs=1, lr=5)._checkpoint.state_dict)
    assert (after - before).norm() / before.norm() == pytest.approx(0.05, rel=1e-3)


def test_the_example_method_weighs_every_kind_of_layer_and_a_dataset_is_scored(images, monkeypatch):
    monkeypatch.syspath_prepend(folder := ROOT / "examples" / "new_method")
    model = priorloop.train(*images, "mas", model=modules.convnet(), config_dir=folder, epochs=1)
    importance = {name: each for name, each in model._checkpoint.state_dict.items() if "prior.precision" in name}
    assert len(importance) == 7
    assert all(each.sum() > 0 for each in importance.values())
    assert model.evaluate(TensorDataset(*images)).nll == model.evaluate(*images).nll


def test_a_missing_forward_is_told_from_one_that_fails():
    with pytest.raises(priorloop.PriorloopError, match="has no forward"):
        model_of(nn.ModuleList([nn.Linear(4, 3)]), torch.ones(2, 4))
    with pytest.raises(priorloop.PriorloopError, match="fails on these inputs"):
        model_of(nn.Sequential(nn.Softmax(1), nn.Linear(4, 3)), torch.ones(2, 4, dtype=torch.int64))


def test_a_recipe_may_refuse_a_total_memory_alone():
    job = settings("method=plain", "replay_total=5")
    with pytest.raises(priorloop.PriorloopError, match="replay_total cannot be used"):
        check_combinations(job.config, job.recipe | {"refuses": {"replay_total": "it keeps its own"}}, set())
