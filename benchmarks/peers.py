"""Times the other tools, each used as its own docs show. It runs in their environment, and prints JSON."""

import itertools
import json
import sys
import time

import torch
from torch import nn

BATCH, EXAMPLES = 250, 60_000


def mlp(linear, hidden):
    layers = [[linear(*pair), nn.Sigmoid()] for pair in itertools.pairwise([784, *hidden, 10])]
    return nn.Sequential(*itertools.chain(*layers))[:-1]


def torchbnn(hidden):
    import torchbnn

    model, kl = mlp(lambda a, b: torchbnn.BayesLinear(0, 0.05, a, b), hidden), torchbnn.BKLLoss(reduction="sum")
    return model, lambda: kl(model)


def bayesian_torch(hidden):
    from bayesian_torch.models.dnn_to_bnn import dnn_to_bnn, get_kl_loss

    model = mlp(nn.Linear, hidden)
    prior = {"prior_mu": 0.0, "prior_sigma": 1.0, "posterior_mu_init": 0.0, "posterior_rho_init": -3.0}
    dnn_to_bnn(model, prior | {"type": "Reparameterization", "moped_enable": False})
    return model, lambda: get_kl_loss(model)


def blitz(hidden):
    from blitz.losses import kl_divergence_from_nn
    from blitz.modules import BayesianLinear

    model = mlp(BayesianLinear, hidden)
    return model, lambda: kl_divergence_from_nn(model)


def bayesian_step(library, hidden, samples, steps, device):
    """Seconds for a Bayes-by-Backprop step in a bare loop, with the KL taken once and the data in memory."""
    model, kl = {"torchbnn": torchbnn, "bayesian-torch": bayesian_torch, "blitz": blitz}[library](hidden)
    optimiser = torch.optim.SGD(model.to(device).parameters(), lr=0.01)
    inputs, labels = torch.rand(BATCH, 784, device=device), torch.randint(10, (BATCH,), device=device)

    def run(count):
        started = time.perf_counter()
        for _ in range(count):
            optimiser.zero_grad()
            nll = sum(nn.functional.cross_entropy(model(inputs), labels) for _ in range(samples)) / samples
            (loss := nll + kl() / EXAMPLES).backward()
            optimiser.step()
        loss.item()
        return (time.perf_counter() - started) / count

    run(2)
    return min(run(steps) for _ in range(3))


def avalanche(method, root):
    """Seconds in `train` for three permuted tasks of one epoch, with every task tested after each."""
    from avalanche.benchmarks.classic import PermutedMNIST
    from avalanche.evaluation.metrics import accuracy_metrics
    from avalanche.training import EWC, Naive
    from avalanche.training.plugins import EvaluationPlugin

    benchmark, model = PermutedMNIST(3, seed=0, dataset_root=root), nn.Sequential(nn.Flatten(), mlp(nn.Linear, [50]))
    strategy = (EWC if method == "ewc" else Naive)(
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), lr=1e-3),
        criterion=nn.CrossEntropyLoss(),
        train_mb_size=BATCH,
        eval_mb_size=1000,
        evaluator=EvaluationPlugin(accuracy_metrics(experience=True), loggers=[]),
        **({"ewc_lambda": 10} if method == "ewc" else {}),
    )
    seconds = 0
    for experience in benchmark.train_stream:
        started = time.perf_counter()
        strategy.train(experience)
        seconds += time.perf_counter() - started
        strategy.eval(benchmark.test_stream)
    return seconds


def avalanche_cnn(method, tasks, examples, epochs):
    """Seconds in `train` for the built-in cnn's layers, on random images held in memory."""
    from avalanche.benchmarks import nc_benchmark
    from avalanche.training import EWC, Naive
    from avalanche.training.plugins import EvaluationPlugin

    model = nn.Sequential()
    for inputs, outputs in (3, 32), (32, 64), (64, 64):
        model.extend([nn.Conv2d(inputs, outputs, 3, 2, 1), nn.ReLU(True)])
    model.extend([nn.Flatten(), nn.Linear(1024, 256), nn.ReLU(), nn.Dropout(0.3), nn.Linear(256, 100)])
    labels = torch.arange(tasks * examples) % (10 * tasks)
    data = torch.utils.data.TensorDataset(torch.randn(len(labels), 3, 32, 32), labels)
    data.targets = labels.tolist()
    strategy = (EWC if method == "ewc" else Naive)(
        model=model.to(memory_format=torch.channels_last),
        optimizer=torch.optim.SGD(model.parameters(), 0.01, 0.9),
        criterion=nn.CrossEntropyLoss(),
        train_mb_size=100,
        train_epochs=epochs,
        evaluator=EvaluationPlugin(loggers=[]),
        **({"ewc_lambda": 10} if method == "ewc" else {}),
    )
    stream = nc_benchmark(data, data, tasks, task_labels=False).train_stream
    strategy.train_epochs = 1
    strategy.train(stream[0])
    strategy.train_epochs = epochs
    started = time.perf_counter()
    strategy.train(stream[1:])
    return time.perf_counter() - started


if __name__ == "__main__":
    torch.set_num_threads(1)
    calls = json.loads(sys.argv[2])
    timing = {"step": bayesian_step, "avalanche": avalanche, "avalanche_cnn": avalanche_cnn}[sys.argv[1]]
    print(json.dumps([timing(*call) for call in calls]))
