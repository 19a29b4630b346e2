import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import METHODS, ROOT, refusal, settings

from priorloop.settings import hydra_session, resolve_sweep
from priorloop.settings.arguments import GROUPS, prepare

CONF = ROOT / "conf"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("lamda=1", "no key lamda. Did you mean lambda?"),
        ("lambda=2", "lambda=2: method=gradscale needs a value from 0 to 1"),
        ("lambda=abc", "lambda=abc: the value should be a valid number"),
        ("lambda=nan", "finite"),
        ("lambda=0,1", "add -m"),
        ("hidden=0", "hidden=0"),
        ("hidden=[10,-1]", "hidden=-1"),
        ("hidden=[10", "cannot be read"),
        ("hidden=100000000", "GB of memory"),
        ("samples=100000000", "GB of memory"),
        ("epochs=1.5", "epochs=1.5"),
        ("activation=gelu", "'sigmoid', 'relu', 'tanh' or 'relu_tanh'"),
        ("method=plain lambda=1", "method=plain does not use lambda"),
        ("method=kron samples=3", "method=kron does not use samples"),
        ("method=conjugate epochs=3", "method=conjugate does not use epochs"),
        ("method=conjugate hidden=[5,5]", "exactly one hidden layer"),
        ("logger=null", "Pick one of: none, wandb"),
        ("-m lambda=0,1", "Use hydra.sweep.dir"),
        ("data=files data.train=a data.test=b data.holdout=0.1", "would change nothing"),
        ("method=nope", "Pick one of: bbb"),
        ("method=joint replay=5", "already trains on every old example"),
        ("method=conjugate replay=5", "count examples twice"),
        ("scenario=single tasks=2", "scenario=single does not use tasks"),
        ("scenario=split_task tasks=6", "at most 5 tasks"),
        ("scenario=split_domain tasks=3", "divide the 10 classes evenly"),
        ("model=cnn hidden=5", "model=cnn does not use hidden"),
        ("model=cnn model.dropout=2", "model.dropout=2"),
        ("model=alexnet model.dropout=0.1", "does not use model.dropout"),
        ("model=cnn method=conjugate", "it brings its own fixed features"),
        ("model=cnn method=kron_online", "takes only dense layers"),
        ("model._target_=nowhere.Net", "nowhere.Net cannot be imported"),
        ("model._target_=torch.nn.Linear", "model could not be built"),
        ("absorbed_examples=5", "model=mlp does not use absorbed_examples"),
        ("trainer.precision=bf16-mixed", "is for modules"),
        ("tasks=100000", "tasks=100000"),
        ("data.train=a.csv", "data=mnist does not use data.train"),
        ("data=files", "needs data.train"),
        ("data=files data.train=absent.csv", "absent.csv: there is no such file"),
        ("data.root=absent", "train-images-idx3-ubyte.gz"),
        ("trainer.max_epochs=3", "trainer.max_epochs is not allowed"),
        ("+trainer.limit_train_batches=3", "is not allowed"),
        ("trainer.devices=2", "trainer.devices=2"),
        ("trainer.accelerator=cpu cuda_graph=true", "needs a CUDA GPU"),
        ("trainer.accelerator=gpu", "torch finds no CUDA GPU"),
        ("evaluations=0", "evaluations=0"),
    ],
)
def test_a_mistake_gets_one_line_before_any_training(overrides, message, capsys):
    assert message in refusal("train", *overrides.split(), "hydra.run.dir=run")
    assert capsys.readouterr().err == ""
    assert not list(Path().glob("run/[!.]*"))


def test_defaults_are_the_documented_ones():
    expected = {
        "method": "gradscale",
        "lambda": 0.3,
        "samples": 10,
        "hidden": [50],
        "activation": "sigmoid",
        "scenario": "permuted",
        "tasks": 3,
        "batch_size": 250,
        "replay": 0,
        "seed": 0,
        "logger": "wandb",
    }
    assert settings().config.items() >= expected.items()


@pytest.mark.parametrize("group", ["experiment", "scenario", "logger"])
def test_every_choice_composes(group):
    for path in (CONF / group).glob("*.yaml"):
        data = ["data=files", "data.train=a.csv"] if group == "scenario" else []
        assert settings(f"{group}={path.stem}", *data).config[group] == path.stem


def test_help_lists_every_choice():
    words = set(re.findall(r"\w+", (CONF / "hydra/help/priorloop.yaml").read_text()))
    for group in GROUPS:
        assert {path.stem for path in (CONF / group).glob("*.yaml")} <= words


def test_tuned_settings_reach_their_method_and_typed_keys_win():
    for path in (CONF / "tuned").glob("*/*.yaml"):
        assert path.stem in METHODS
        config = settings(f"experiment={path.parent.name}", f"method={path.stem}").config
        for key, value in yaml.safe_load(path.read_text()).items():
            found = config[key]
            assert found.items() >= value.items() if isinstance(value, dict) else found in (value, [value]), path
    assert settings("experiment=table1", "method=plain").config["lr"] == 0.2
    assert settings("experiment=table1", "method=plain", "lr=0.5").config["lr"] == 0.5
    assert "kl_weight" not in settings("experiment=table1", "method=plain").config


def test_a_module_of_ones_own_replaces_a_presets_model_and_its_arguments():
    config = settings("experiment=split_cifar100", "model._target_=nets.Mine", "model.width=3").config
    assert config["model"] == {"name": "own", "_target_": "nets.Mine", "width": 3}


def test_a_sweep_drops_unused_keys_and_the_duplicates_that_leaves():
    grid = [
        [f"method={method}", prepare(f"lambda={value}")] for method in ("plain", "gradscale") for value in (0, 1, 1.0)
    ]
    with hydra_session():
        assert list(resolve_sweep(grid)) == [
            ("method=plain",),
            ("method=gradscale", "++lambda=0"),
            ("method=gradscale", "++lambda=1"),
        ]


@pytest.mark.parametrize("path", ["내 자료/1월 (사본).csv", "a=b.csv", "it's, fine.csv", "2024", r"C:\data\a.csv"])
def test_any_path_can_be_typed_as_it_is(path):
    assert settings("data=files", f"data.train={path}").config["data"]["train"] == [path]


def test_lists_of_paths_and_the_home_folder():
    train = settings("data=files", "data.train=[~/1월.csv, my b.csv,'c,d.csv']").config["data"]["train"]
    assert train == [str(Path.home() / "1월.csv"), "my b.csv", "c,d.csv"]


@pytest.mark.parametrize(
    "arguments", ["train --help", "train lamda=1", "train -m lambda=0,2", "predict --help", "predict", "--help"]
)
def test_help_and_mistakes_do_not_import_torch(arguments):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "priorloop", *arguments.split()], capture_output=True, text=True
    )
    assert (run.returncode == 0) == ("--help" in arguments)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "priorloop.cli" in imported
    assert "torch" not in imported
    assert "Traceback" not in run.stderr
