"""The type and range of every key."""

import codecs
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from priorloop.errors import PriorloopError

MAX_TASKS = 1000


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _number_as_text(value: object) -> object:
    return str(value) if isinstance(value, int | float) else value


def _as_mapping(value: object) -> object:
    """{a: b, c: d} or {a:b,c:d}, in which all is text."""
    if not (isinstance(value, str) and value.startswith("{")):
        return value
    try:
        pairs = yaml.load(value, yaml.BaseLoader)
    except yaml.YAMLError:
        raise ValueError("write it as \"{'a label': value, ...}\"") from None
    return dict((key, each) if each else key.rpartition(":")[::2] for key, each in pairs.items())


def _known_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("there is no such encoding. Try utf-8, utf-16, cp1252 or cp949") from None


Count = Annotated[int, Field(ge=1, le=10**9)]
Whole = Annotated[int, Field(ge=0, le=10**9)]
Positive = Annotated[float, Field(gt=0, le=1e30)]
NonNegative = Annotated[float, Field(ge=0, le=1e30)]
Share = Annotated[float, Field(ge=0, le=1)]
PartShare = Annotated[float, Field(ge=0, le=0.99)]
Text = Annotated[str, BeforeValidator(_number_as_text), Field(min_length=1)]
File = Annotated[Text, AfterValidator(lambda path: str(Path(path).expanduser()))]


Weights = Annotated[
    Annotated[
        dict[Text, Annotated[Positive, Field(strict=False)]] | Literal["balanced"] | None,
        Field(union_mode="left_to_right"),
    ],
    BeforeValidator(_as_mapping),
]


class _Strict(BaseModel):
    # A method from outside the package brings keys of its own, which pass unchecked.
    model_config = ConfigDict(strict=True, allow_inf_nan=False, extra="allow", defer_build=True)


class _Options(_Strict):
    """How to read users' data, in any command."""

    label: Text | None = None
    ignore: Annotated[list[Text], BeforeValidator(_as_list)] = []
    kinds: Annotated[
        dict[Text, Literal["numbers", "categories", "dates", "text"]],
        BeforeValidator(lambda value: _as_mapping(value or {})),
    ] = {}
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    decimal: Literal["point", "comma"] | None = None
    day_first: bool | None = None
    rename: Annotated[dict[Text, Text], BeforeValidator(lambda value: _as_mapping(value or {}))] = {}
    exact_labels: bool = False
    allow: Annotated[list[Literal["moved", "repeats", "new_labels", "strays"]], BeforeValidator(_as_list)] = []


class _Data(_Options):
    root: File | None = None
    validation: PartShare = 0
    first: Count | None = None
    standardize: bool = False
    train: Annotated[list[File], BeforeValidator(_as_list)] = []
    test: Annotated[list[File], BeforeValidator(_as_list)] = []
    holdout: PartShare = 0.2


class _BuiltInModel(_Strict):
    dropout: PartShare = 0


class _Trainer(_Strict):
    accelerator: Literal["auto", "cpu", "gpu", "cuda"] = "auto"
    devices: Literal[1, "auto"] | Annotated[list[Whole], Field(min_length=1, max_length=1)] = 1
    enable_progress_bar: bool = True
    deterministic: bool = False
    benchmark: bool = False
    precision: Literal[32, "32", "32-true", "bf16-mixed"] = 32
    callbacks: dict[str, Any] | list[Any] | None = None
    logger: dict[str, Any] | list[Any] | None = None
    profiler: Literal["simple", "advanced"] | None = None


class _Values(_Strict):
    """Defaults live in conf/. Those here only make a key optional, since no method uses them all."""

    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    init: File | None = None
    encoder: Text = "auto"
    data: _Data = _Data.model_construct()
    model: _BuiltInModel = _BuiltInModel.model_construct()
    trainer: _Trainer = _Trainer.model_construct()
    checkpoint_seconds: NonNegative = 0
    cuda_graph: bool = False
    evaluations: Count | Literal["auto"] = "auto"

    tasks: Annotated[Count, Field(le=MAX_TASKS)] = 1
    class_order: Literal["natural", "shuffled"] | list[Text] = "natural"
    angle: float = 0
    epochs: Count = 1
    batch_size: Count = 1
    shuffle: bool = True
    min_steps: Whole = 0
    min_batches: Whole = 0
    replay: Whole = 0
    replay_total: Whole = 0
    drift: bool = False
    rehearsal: bool = False
    components: Annotated[Count, Field(le=1000)] = 1
    rank: Annotated[Count, Field(le=1000)] = 1
    class_weight: Weights = None
    at_once: bool = False
    flip: bool = False
    crop: Annotated[Whole, Field(le=1000)] = 0
    absorbed_examples: Count | None = None

    hidden: Annotated[list[Count], BeforeValidator(_as_list), Field(max_length=100)] | Literal["auto"] = []
    activation: Literal["sigmoid", "relu", "tanh", "relu_tanh"] = "sigmoid"
    features: Literal["fourier", "patches", "auto"] = "fourier"
    samples: Count = 1
    sigma0: Positive = 1
    init_sd: Positive | None = None
    init_scale: Positive = 1
    dropout: PartShare = 0
    bandwidth: Positive = 1
    quadratic: Share = 0
    prior_precision: Positive | Literal["auto"] = 1

    lambda_: NonNegative = Field(0, alias="lambda")
    prior: Literal["gaussian", "mixture"] = "gaussian"
    recursion: Literal["none", "task", "minibatch"] = "none"
    prior_sigma: Positive = 1
    kl_weight: NonNegative = 1
    retention: Share | None = None
    xi: Positive = 1
    damping: Positive = 1
    output_damping: NonNegative = 1
    decay: NonNegative | Literal["auto"] = 0
    memory: Positive = 1
    smoothing: Share = 0
    temperature: Positive = 1
    threshold: Annotated[float, Field(ge=0, le=0.9999)] = 0

    optimizer: Literal["sgd", "momentum", "adam"] = "sgd"
    lr: Positive = 1
    rho_lr: NonNegative = 1
    sigma_lr: NonNegative = 1
    anneal: Share = 0
    momentum: PartShare = 0
    cap: Positive = 1
    steps: Count = 1
    warm_start: Whole = 0


OPTION_KEYS = tuple(_Options.model_fields)
TRAINER_KEYS = frozenset(_Trainer.model_fields)
KNOWN_KEYS = frozenset(
    [field.alias or name for name, field in _Values.model_fields.items()]
    + [f"data.{name}" for name in _Data.model_fields]
    + [f"model.{name}" for name in _BuiltInModel.model_fields]
    + [f"trainer.{name}" for name in TRAINER_KEYS]
) - {"data", "model", "trainer"}


def validate(values: dict[str, Any]) -> dict[str, Any]:
    """Check the given keys, and bring them to one form: `hidden` is a list, and a path has no `~`."""
    try:
        return _Values.model_validate(values).model_dump(by_alias=True, exclude_unset=True)
    except ValidationError as error:
        problem = error.errors()[0]
        path = problem["loc"]
        key = ".".join(map(str, path[: 2 if path[0] in ("data", "model", "trainer") else 1]))
        raise PriorloopError(
            f"{key}={problem['input']}: {problem['msg'].replace('Input', 'the value').removeprefix('Value error, ')}."
        ) from None
