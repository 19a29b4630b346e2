"""The callback in a user's Trainer, and the three calls in a bare loop."""

import copy
import os
import runpy
import socket
import subprocess
import sys

import lightning
import modules
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from sklearn.datasets import load_digits
from support import ROOT
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

from priorloop import PriorloopError, PriorRecursion, PriorRecursionCallback

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
PIXELS, LABELS = map(torch.tensor, load_digits(return_X_y=True))
ORDERS = [torch.randperm(64, generator=torch.Generator().manual_seed(seed)) for seed in range(3)]
TASKS = [TensorDataset((PIXELS[:480, order] / 16).float().view(-1, 1, 8, 8), LABELS[:480]) for order in ORDERS]


class Classifier(lightning.LightningModule):
    def __init__(self, network=None, optimizer=torch.optim.AdamW, lr=0.005, **options):
        super().__init__()
        torch.manual_seed(0)
        self.network = (network or modules.convnet)()
        self.optimizer, self.options = optimizer, {"lr": lr, **options}

    def forward(self, x):
        return self.network(x)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return self.optimizer([each for each in self.parameters() if each.requires_grad], **self.options)


def small():
    return modules.mlp(10)


def trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    return lightning.Trainer(
        callbacks=list(callbacks), **{"max_epochs": 2, "enable_checkpointing": False} | quiet | options
    )


def learn(module, *callbacks, tasks=TASKS[:2], batch_size=40, **options):
    for task in tasks:
        trainer(*callbacks, **options).fit(module, DataLoader(task, batch_size))
    return module


def accuracy(module, task):
    return (module.eval()(task.tensors[0]).argmax(1) == task.tensors[1]).float().mean()


def assert_same_weights(first, second, tolerance=0.0):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=tolerance, rtol=0)


@pytest.mark.parametrize("method", ["kron", "ewc", "si", "gpm"])
def test_the_callback_curbs_forgetting_and_still_learns(method):
    plain, protected = (learn(Classifier(), *each, max_epochs=4) for each in ([], [PriorRecursionCallback(method)]))
    assert all(layer.training for layer in protected.modules())
    assert accuracy(protected, TASKS[0]) > accuracy(plain, TASKS[0]) + (0.05 if method == "si" else 0.15)
    assert accuracy(protected, TASKS[1]) > 0.7
    assert not any(layer._forward_pre_hooks or layer._forward_hooks for layer in protected.modules())


def test_plain_and_the_first_task_are_the_users_own_training():
    assert_same_weights(learn(Classifier()), learn(Classifier(), PriorRecursionCallback("plain")))
    assert_same_weights(
        learn(Classifier(), tasks=TASKS[:1]), learn(Classifier(), PriorRecursionCallback(), tasks=TASKS[:1])
    )


def test_a_datamodule_and_its_batch_hooks_give_what_a_loader_does():
    class InBytes(lightning.LightningDataModule):
        def __init__(self, task):
            super().__init__()
            self.task = TensorDataset(16 * task.tensors[0], task.tensors[1])

        def train_dataloader(self):
            return DataLoader(self.task, 40)

        def on_before_batch_transfer(self, batch, dataloader_idx):
            return batch[0] / 2, batch[1]

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0] / 8, batch[1]

    module, callback = Classifier(), PriorRecursionCallback()
    for task in TASKS[:2]:
        trainer(callback).fit(module, datamodule=InBytes(task))
    assert_same_weights(module, learn(Classifier(), PriorRecursionCallback()))


def test_a_large_sgd_rate_does_not_overshoot_a_stiff_prior():
    module = learn(
        Classifier(small, lr=0.03), callback := PriorRecursionCallback(lambda_=1e5), tasks=TASKS[:1], max_epochs=10
    )
    learnt, module.optimizer, module.options = accuracy(module, TASKS[0]), torch.optim.SGD, {"lr": 1}
    assert accuracy(learn(module, callback, tasks=TASKS[1:2]), TASKS[0]) > learnt - 0.05 > 0.7


def test_one_step_around_sgd_matches_dense_matrices():
    torch.manual_seed(0)
    module, loader = nn.Linear(3, 2), [(torch.randn(30, 3), torch.randint(2, (30,)))]
    recursion, optimizer = (
        PriorRecursion(module, lambda_=2, damping=0.5, decay=0),
        torch.optim.SGD(module.parameters(), 0.1),
    )

    def weights():
        return torch.cat([module.weight, module.bias[:, None]], 1).detach()

    recursion.begin_task(loader)
    recursion.end_task()
    anchor, state = weights(), recursion.state_dict()["state"]
    a, g = state["network.sums.[layer].inputs"] / 30, state["network.sums.[layer].outputs"] / 30
    recursion.begin_task(loader)
    for _ in range(3):
        gradient, before = torch.randn(2, 4), weights()
        module.weight.grad, module.bias.grad = gradient[:, :3].clone(), gradient[:, 3].clone()
        recursion.step(optimizer)
        pulled = gradient + 2 * g @ (before - anchor) @ a + (before - anchor) / 30
        torch.testing.assert_close(weights(), before - 0.1 * pulled @ (a / 0.5 + torch.eye(4)).inverse())


@pytest.mark.parametrize("method", ["kron", "si"])
def test_three_calls_in_a_bare_loop_equal_the_callback(method):
    module = Classifier(small)
    recursion, scaler = PriorRecursion(module, method), torch.amp.GradScaler("cpu")
    for task in TASKS[:2]:
        optimizer, loader = module.configure_optimizers(), DataLoader(task, 40)
        recursion.begin_task(loader)
        for batch in [*loader, *loader]:
            optimizer.zero_grad()
            scaler.scale(module.training_step(batch)).backward()
            recursion.step(optimizer, scaler)
            scaler.update()
        recursion.end_task()
    assert_same_weights(module, learn(Classifier(small), PriorRecursionCallback(method)), 1e-5)


def test_accumulated_gradients_equal_a_larger_batch():
    """The Fisher's probes are drawn batch by batch, so both go on from one prior."""
    callback = PriorRecursionCallback()
    start, outcomes = learn(Classifier(small), callback, tasks=TASKS[:1]), []
    for parts in (1, 4):
        (again := PriorRecursionCallback()).load_state_dict(callback.state_dict())
        outcomes.append(
            learn(copy.deepcopy(start), again, tasks=TASKS[1:2], batch_size=40 // parts, accumulate_grad_batches=parts)
        )
    assert_same_weights(*outcomes, 1e-4)


@pytest.mark.parametrize("fused", [False, True])
def test_mixed_precision_with_a_scaler_stays_near_full_precision(fused):
    def outcome(**options):
        module, callback = Classifier(small, fused=fused), PriorRecursionCallback(lambda_=100)
        for task in TASKS[:2]:
            learn(module, callback, tasks=[task], **{key: make() for key, make in options.items()})
        return module

    def scaled():
        plugin = MixedPrecision("bf16-mixed", "cpu")
        plugin.scaler = torch.amp.GradScaler("cpu")
        return [plugin]

    assert_same_weights(outcome(plugins=scaled), outcome(), 0.01)


def test_lightning_checkpoints_carry_the_prior_within_a_task_and_between_tasks():
    unbroken = learn(Classifier(small), PriorRecursionCallback(), tasks=TASKS)
    module, callback = Classifier(small), PriorRecursionCallback()
    learn(module, callback, tasks=TASKS[:1])
    saver = ModelCheckpoint("saved", "{epoch}", save_top_k=-1)
    trainer(callback, saver, enable_checkpointing=True).fit(module, DataLoader(TASKS[1], 40))
    assert torch.load("saved/epoch=1.ckpt", weights_only=True)["callbacks"]["PriorRecursionCallback"]["tasks"] == 2

    module, callback = Classifier(small), PriorRecursionCallback()
    trainer(callback).fit(module, DataLoader(TASKS[1], 40), ckpt_path="saved/epoch=0.ckpt")
    assert_same_weights(learn(module, callback, tasks=TASKS[2:]), unbroken)


def test_testing_an_earlier_checkpoint_does_not_take_the_prior_back():
    class Tested(Classifier):
        test_step = Classifier.training_step

    module, callback, saver = (
        Tested(small),
        PriorRecursionCallback(),
        ModelCheckpoint("saved", "{step}", save_top_k=-1, every_n_train_steps=6),
    )
    (run := trainer(callback, saver, enable_checkpointing=True)).fit(module, loader := DataLoader(TASKS[0], 40))
    run.test(module, loader, ckpt_path="saved/step=6.ckpt", verbose=False)
    assert callback.recursion.tasks == 1
    early, last = (torch.load(f"saved/step={step}.ckpt")["callbacks"]["PriorRecursionCallback"] for step in (12, 24))
    assert last["tasks"] == 1
    with pytest.raises(PriorloopError, match="before its task had ended"):
        callback.load_state_dict(early)
    trainer(callback := PriorRecursionCallback(), max_steps=12).fit(module, loader, ckpt_path="saved/step=12.ckpt")
    assert callback.recursion.tasks == 1


def test_a_layer_that_thaws_within_a_task_is_protected():
    class Thawing(Classifier):
        def on_train_epoch_start(self):
            self.network[1].requires_grad_(self.current_epoch > 0)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.03)

    callback = PriorRecursionCallback()
    plain, protected = (learn(Thawing(small), *each, max_epochs=10) for each in ([], [callback]))
    assert callback.state_dict()["state"]["network.sums.[network/1].inputs"][-1, -1] == 960
    assert accuracy(protected, TASKS[0]) > accuracy(plain, TASKS[0]) + 0.2


def test_steps_that_pass_the_prior_by_or_a_renumbered_layer_are_refused():
    module, loader = Classifier(small), DataLoader(TASKS[0], 480)
    recursion = PriorRecursion(module)
    recursion.begin_task(loader)
    recursion.end_task()
    recursion.begin_task(loader)
    module.training_step(next(iter(loader))).backward()
    module.configure_optimizers().step()
    with pytest.raises(PriorloopError, match="past the prior"):
        recursion.end_task()
    recursion.abandon_task()
    module.network.insert(4, nn.Identity())
    with pytest.raises(PriorloopError, match=r"network\.5 does not fit"):
        recursion.begin_task(loader)


@pytest.mark.parametrize("method", ["kron", "gpm"])
def test_each_tasks_own_head_learns_its_statistics_from_an_endless_stream(method):
    class Endless:
        def __iter__(self):
            while True:
                yield torch.randn(10, 4), torch.zeros(10).long()

    heads = nn.ModuleList(nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, classes)) for classes in (5, 3))
    recursion = PriorRecursion(heads, method, forward=lambda heads, x: heads[recursion.tasks](x))
    for head in heads:
        recursion.begin_task(Endless(), size=30)
        head(torch.randn(10, 4))
        recursion.end_task()
    assert [head[0].num_batches_tracked for head in heads] == [1, 1]


def test_state_does_not_grow_and_survives_frozen_layers_and_a_wider_head():
    module, callback, sizes = Classifier(small), PriorRecursionCallback(), []
    for task in TASKS:
        learn(module, callback, tasks=[task])
        sizes.append(sum(each.numel() for each in callback.state_dict()["state"].values()))
    assert len(set(sizes)) == 1
    before = callback.state_dict()["state"]
    module.network[1].requires_grad_(False)
    module.network[-1] = nn.Linear(7, 12)
    after = learn(module, callback, tasks=TASKS[:1]) and callback.state_dict()["state"]
    assert torch.equal(after["network.sums.[network/1].inputs"], before["network.sums.[network/1].inputs"])
    assert after["network.sums.[network/5].outputs"].shape == (12, 12)
    with pytest.raises(PriorloopError, match="another architecture"):
        learn(Classifier(), callback)


def test_the_closing_pass_samples_all_of_a_sorted_loader_and_stands_for_its_size():
    x, y = torch.cat([torch.zeros(500, 1), torch.ones(1500, 1)]), torch.zeros(2000).long()
    recursion = PriorRecursion(nn.Linear(1, 2), absorbed_examples=100)
    recursion.begin_task(DataLoader(TensorDataset(x, y), 10, sampler=range(1000)))
    recursion.end_task()
    assert recursion.state_dict()["state"]["network.sums.[layer].inputs"].tolist() == [[500, 500], [500, 1000]]


def test_dict_batches_and_outputs_through_the_overrides():
    class Wrapped(nn.Linear):
        def forward(self, pixels):
            return {"logits": nn.functional.linear(pixels, self.weight, self.bias)}

    loader = DataLoader([{"pixels": torch.randn(3), "label": 1}] * 20, 5, sampler=SubsetRandomSampler(range(12)))
    overrides = {
        "unpack": lambda batch: (batch, batch["label"]),
        "forward": lambda module, batch: module(batch["pixels"])["logits"],
    }
    for given, message in [
        ({}, "yields a dict"),
        ({"unpack": lambda batch: (batch["pixels"], batch["label"])}, "gives a dict"),
    ]:
        with pytest.raises(PriorloopError, match=message):
            PriorRecursion(Wrapped(3, 2), **given).begin_task(loader)
    recursion = PriorRecursion(Wrapped(3, 2), **overrides)
    recursion.begin_task(loader)
    recursion.end_task()
    assert recursion.state_dict()["state"]["network.count"].item() == 12


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ({"method": "gradscale"}, {}, "trains through samples"),
        ({"method": "lwf"}, {}, "changes the loss"),
        ({"method": "joint"}, {}, "needs the old data"),
        ({"method": "kron_online"}, {}, "its own step"),
        ({"epochs": 3}, {}, "your own loop decides it"),
        ({"damping": -1}, {}, "damping=-1"),
        ({"forward": lambda module, x: module(x)[:, :4]}, {}, "gives 4 logits, but the loader has the label 9"),
    ],
)
def test_a_mistake_is_refused_before_any_training(arguments, options, message):
    module = Classifier(small)
    with pytest.raises(PriorloopError, match=message):
        learn(module, PriorRecursionCallback(**arguments), **options)
    assert_same_weights(module, Classifier(small))


def test_a_prior_from_outside_works_in_the_callback(monkeypatch):
    monkeypatch.syspath_prepend(folder := ROOT / "examples" / "new_method")
    callback = PriorRecursionCallback("mas", config_dir=folder, lambda_=0.1)
    plain, protected = (learn(Classifier(small, lr=0.03), *each, max_epochs=8) for each in ([], [callback]))
    assert accuracy(protected, TASKS[0]) > accuracy(plain, TASKS[0]) + 0.1


def run_as_one_rank():
    callback = PriorRecursionCallback()
    ranks = int(os.environ["WORLD_SIZE"])
    module = learn(
        Classifier(small, torch.optim.SGD, lr=0.5),
        callback,
        batch_size=480 // ranks,
        max_epochs=10,
        strategy="ddp",
        devices=ranks,
    )
    torch.save({"weights": module.state_dict(), **callback.state_dict()}, f"rank{os.environ['LOCAL_RANK']}.pt")


def test_two_processes_under_ddp_keep_the_sums_of_one():
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free.getsockname()[1]),
            "WORLD_SIZE": "2",
            "NODE_RANK": "0",
        }
    shared |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    ranks = [
        subprocess.Popen([sys.executable, __file__], env=os.environ | shared | {"LOCAL_RANK": rank}) for rank in "01"
    ]
    try:
        callback = PriorRecursionCallback()
        module = learn(Classifier(small, torch.optim.SGD, lr=0.5), callback, batch_size=480, max_epochs=10)
        assert [each.wait(150) for each in ranks] == [0, 0]
    finally:
        for each in ranks:
            each.kill()
    first, second, alone = torch.load("rank0.pt"), torch.load("rank1.pt"), callback.state_dict()["state"]
    torch.testing.assert_close([first["weights"], first["state"]], [second["weights"], second["state"]], atol=0, rtol=0)
    torch.testing.assert_close(first["weights"], module.state_dict(), atol=2e-3, rtol=0)
    assert first["state"]["network.count"] == alone["network.count"] == 960
    for name in (name for name in alone if name.startswith("network.sums")):
        # G is estimated from random probes, which differ between the two.
        assert (first["state"][name] - alone[name]).norm() < (0.2 if name.endswith("outputs") else 1e-3) * alone[
            name
        ].norm()


def test_a_strategy_that_would_lose_the_prior_is_refused():
    with pytest.raises(PriorloopError, match="would take the prior with them"):
        PriorRecursionCallback().setup(trainer(strategy="ddp_spawn", devices=2), Classifier(small), "fit")


def test_the_examples_run():
    outcome = runpy.run_path(str(ROOT / "examples" / "own_network.py"))
    assert outcome["protected"] > outcome["plain"] + 0.3


if __name__ == "__main__":
    run_as_one_rank()


def test_a_module_that_gives_probabilities_is_refused_unless_forward_gives_logits():
    module, loader = nn.Sequential(small(), nn.Softmax(1)), DataLoader(TASKS[0], 40)
    with pytest.raises(PriorloopError, match="gives probabilities"):
        PriorRecursion(module).begin_task(loader)
    (recursion := PriorRecursion(module, forward=lambda module, x: module[0](x))).begin_task(loader)
    assert recursion.in_task


@pytest.mark.parametrize("method", ["kron", "ewc"])
def test_a_prior_refuses_a_new_network_and_takes_a_copy_of_its_own(method):
    module = learn(Classifier(small), callback := PriorRecursionCallback(method), tasks=TASKS[:1])
    (fresh := Classifier(small)).network = small()
    with pytest.raises(PriorloopError, match="prior is of other weights"):
        learn(fresh, callback, tasks=TASKS[1:2])
    fresh.load_state_dict(module.state_dict())
    learn(fresh, callback, tasks=TASKS[1:2])
    assert callback.recursion.tasks == 2


def step_through(recursion, task):
    optimizer = torch.optim.Adam([each for each in recursion.module.parameters() if each.requires_grad], 0.01)
    recursion.begin_task(loader := DataLoader(task, 160))
    for x, y in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(recursion.module(x), y).backward()
        recursion.step(optimizer)


def test_holding_statistics_leaves_no_trace_on_the_module_or_its_copies():
    recursion = PriorRecursion(module := modules.convnet())
    for task in TASKS[:2]:
        module.train()
        step_through(recursion, task)
        best = copy.deepcopy(module)
        module.eval()
        recursion.end_task()
        assert not any(layer.training for layer in module.modules())
    best.train()(TASKS[2].tensors[0])
    assert not torch.equal(best[1].running_mean, module[1].running_mean)


def test_statistics_are_held_in_a_compiled_module():
    recursion, means = PriorRecursion(torch.compile(module := modules.convnet(), backend="eager")), []
    for task in TASKS[:2]:
        recursion.module.train()
        step_through(recursion, task)
        recursion.end_task()
        means.append(module[1].running_mean.clone())
    assert torch.equal(*means)


class Folding(nn.Linear):
    """An adapter that joins the frozen weights for evaluation, as loralib's does."""

    def __init__(self):
        super().__init__(64, 10)
        self.requires_grad_(False)
        self.adapter, self.folded = nn.Parameter(torch.zeros(10, 64)), False

    def train(self, mode=True):
        if self.folded == mode:
            self.weight.data += self.adapter.data * (-1 if mode else 1)
            self.folded = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (0 if self.folded else x @ self.adapter.T)


def test_an_adapter_that_folds_in_for_evaluation_is_trained_and_protected():
    recursion = PriorRecursion(module := nn.Sequential(nn.Flatten(), layer := Folding()), "ewc")
    step_through(recursion, TASKS[0])
    assert layer.adapter.any()
    module.eval()
    recursion.end_task()
    assert layer.folded
    assert recursion.state_dict()["state"]["prior.precision:1.adapter"].any()
