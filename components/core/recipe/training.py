"""The settings of the Trainer."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from components.core.recipe.announcing import Mlflow
from components.core.recipe.section import Section

Precision = Literal["float32", "mixed_float16", "mixed_bfloat16"]

DINOV2 = "hf://facebook/dinov2-small"
RESNET = "hf://timm/resnet18.a1_in1k"
SMALL = "hf://timm/mobilenetv3_small_100.lamb_in1k"  # The network that `model.small` teaches.
# The defaults of `train` where a pretrained backbone is trained further.
FINE_TUNING: dict[str, Any] = {
    "epochs": 10,
    "layer_decay": 0.9,
    "warmup_epochs": 1.0,
    "weight_decay": 0.05,
    "precision": "auto",
}


class Named(Section):
    """A name, or these keys."""

    name: str
    """A built-in name, `module:function` or `file.py:function`."""
    args: dict[str, Any] = Field(default_factory=dict)
    """Its keyword arguments."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @property
    def short_name(self) -> str:
        return self.name.rpartition(":")[2]


class Optimizer(Named):
    """A name, or these keys."""

    name: str = "adam"
    """Any Keras optimizer, or your own."""


class Loss(Named):
    """A name, or these keys."""

    name: str = "cross_entropy"
    """`cross_entropy`, `binary_cross_entropy`, `mae`, `mse`, `mape`, or your own."""


class Model(Section):
    backbone: str = DINOV2
    """A keras-hub preset, a keras.applications name, `small_cnn` or yours. For records, `mlp`.

    A preset is a folder, or an address such as `hf://timm/resnet50.a1_in1k`. Yours is
    `file.py:function` or `module:function`. Where `weights` or `args` come without a backbone, it
    is ResNet-18.
    """
    small: bool = Field(default=False, exclude_if=lambda is_small: not is_small)
    """Publishes a [small model](../training.md#a-small-model), which this one has taught.

    The other keys describe the teacher, which must be frozen and have no `augment`.
    """
    revision: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")] | None = None
    """The commit of an `hf://` backbone. By default the one that the workspace first used."""
    embeddings: Literal["none", "auto", "float32"] = "auto"
    """A head is solved on stored embeddings, int8 on a CPU. With `none`, the loop trains it."""
    regularization: PositiveFloat | None = None
    """The L2 penalty of a head on embeddings: scikit-learn's 1 / C. By default cross-validated."""
    weights: str = "pretrained"
    """`pretrained`, `random`, or a weights file for the backbone."""
    freeze: bool | None = None
    """Trains only the head. By default yes for a ready-made backbone with trained weights."""
    train_blocks: PositiveInt | None = None
    """Fine-tunes only the backbone's last blocks, such as 2 of DINOv2-small's 12."""
    frozen_share: Annotated[float, Field(ge=0, lt=1)] = 0.35
    """Without `train_blocks`, fine-tuning leaves this share of the blocks, the first, as it is."""
    solved_start: bool = True
    """Fine-tunes from the solved head, and keeps that model unless an epoch beats it on val."""
    depths: Annotated[int, Field(ge=1, le=12)] | None = None
    """How many depths a solved head reads, by default 4. At 1, only the usual embedding."""
    mirror: bool = False
    """Averages the features of each image and of its mirror image, in twice the time."""
    turns: bool = False
    """Averages them over four quarter turns, or over a half turn if the input isn't square."""
    head_epochs: NonNegativeInt = 0
    """Trains the head alone for this many epochs, and then all of the model."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Dropout before the head."""
    normalize: Literal["auto", "imagenet", "mean_std", "min_max", "none"] = "auto"
    """`auto` is the backbone's own, or the data's mean and deviation where it has none."""
    args: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the backbone. `mlp` takes `layers`, by default `[128, 128]`."""
    per_record: bool = False
    """Calls your model of feature records on one at a time, with no batch dimension."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        """Weights or arguments that come without a backbone are ResNet-18's."""
        if not isinstance(value, dict):
            return value
        has_own = value.get("weights", "pretrained") != "pretrained" or value.get("args")
        return {"backbone": RESNET, **value} if has_own else value

    @property
    def is_users(self) -> bool:
        return is_users_code(self.backbone)

    @property
    def is_ready_made(self) -> bool:
        """Whether the backbone comes with trained weights and a normalisation of its own."""
        return self.backbone != "small_cnn" and not self.is_users

    @property
    def uses_statistics(self) -> bool:
        """Whether it normalises by the statistics of the training images."""
        is_own = self.normalize == "auto" and not self.is_ready_made
        return is_own or self.normalize in ("mean_std", "min_max")

    @property
    def frozen(self) -> bool:
        if self.freeze is not None:
            return self.freeze
        return (
            self.is_ready_made
            and self.is_pretrained
            and not (self.head_epochs or self.train_blocks)
        )

    @property
    def is_pretrained(self) -> bool:
        return self.is_ready_made if self.weights == "pretrained" else self.weights != "random"

    @property
    def is_fine_tuned(self) -> bool:
        return self.is_pretrained and not self.frozen

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        for key in ("head_epochs", "train_blocks"):
            if self.freeze and getattr(self, key):
                raise ValueError(f"takes freeze: true or {key}, not both.")
        return self


def is_users_code(name: str) -> bool:
    return ":" in name and "://" not in name


class EarlyStopping(Section):
    """`false`, or these keys."""

    enabled: bool = True
    """Whether training may end before `train.epochs`."""
    patience: PositiveInt = 10
    """Epochs without improvement after which it ends."""
    delta: NonNegativeFloat = 0.0001
    """The least change that counts as an improvement."""
    from_epoch: PositiveInt = 4
    """The first epoch that counts."""
    baseline: float | None = None
    """An improvement must also beat this value."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"enabled": value} if isinstance(value, bool) else value


class Plateau(Section):
    patience: PositiveInt = 5
    """Epochs without improvement after which the rate is lowered."""
    delta: NonNegativeFloat = 0.001
    """The least change that counts as an improvement."""
    factor: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """What the rate is multiplied by."""


class Train(Section):
    """These keys are for the Keras loop.

    The head of a frozen backbone is solved without it, and takes only `class_weights` and
    `label_smoothing`. Set `model.embeddings: none` to train that head in the loop.

    Your own loss or metric is a Keras class, or `function(targets, logits, **args)`, which gives a
    value for each example. The targets of classes are distributions over them.
    """

    epochs: PositiveInt | None = None
    """By default 60 for feature records or a head on features that are computed once, else 20."""
    batch_size: PositiveInt = 32
    """Examples in one step, over all devices and workers."""
    learning_rate: PositiveFloat = 0.001
    """The rate after warm-up, before any decay."""
    transformer_learning_rate: PositiveFloat = 0.0001
    """A pretrained transformer's, in place of a default rate. Tripled for 1 to 3 `train_blocks`."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Each block of the backbone learns at this share of the rate of the block after it."""
    optimizer: Optimizer = Optimizer()
    schedule: Literal["cosine", "plateau", "constant"] = "cosine"
    """How the rate falls."""
    warmup_epochs: NonNegativeFloat = 0.0
    """Epochs over which the rate first rises from zero."""
    plateau: Plateau = Plateau()
    early_stopping: EarlyStopping = EarlyStopping()
    monitor: str | None = None
    """Picks the best epoch. By default accuracy, balanced if classes are skewed, or the loss."""
    direction: Literal["min", "max"] | None = None
    """Which way the monitor is better. Needed only for your own metrics."""
    loss: Loss = Loss()
    metrics: tuple[Named, ...] = ()
    """More metrics to log, each a name or `{name, args}`."""
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Share of each training label that is spread over all classes, after mixing."""
    class_weights: Literal["auto", "balanced", "none"] | dict[str, NonNegativeFloat] = "auto"
    """Weights in the loss, by class name. `auto` balances skewed classes."""
    weight_decay: PositiveFloat | None = None
    """Decoupled decay of kernels; biases and normalisation are left alone."""
    clip_norm: PositiveFloat | None = None
    """Cap on the norm of all gradients together."""
    accumulate: PositiveInt = 1
    """Steps whose gradients make one update."""
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Momentum of a moving average of the weights, which is then validated and exported."""
    steps_per_epoch: PositiveInt | None = None
    """By default an epoch is the data once."""
    validation_steps: PositiveInt | None = None
    """By default validation is all of val."""
    shuffle_buffer: PositiveInt = 16384
    """Records among which the next one is drawn."""
    precision: Precision | Literal["auto"] = "float32"
    """`auto` is mixed where the device has it. The logits and the exported model are float32."""
    xla: bool = False
    """Compiles the training step."""
    steps_per_execution: PositiveInt = 1
    """Steps between two returns to Python."""
    callbacks: tuple[Named, ...] = ()
    """Keras callbacks, each a name in `keras.callbacks`, your own, or `{name, args}`.

    They run in the workspace's folder, on every worker. Those of Keras that write files run only on
    the first.
    """
    eager: bool = False
    """Runs the step without a graph, for debugging."""

    @field_validator("metrics")
    @classmethod
    def _distinct(cls, metrics: tuple[Named, ...]) -> tuple[Named, ...]:
        if len({metric.short_name for metric in metrics}) < len(metrics):
            raise ValueError("has two metrics of one name, which the log couldn't tell apart.")
        return metrics

    @property
    def for_checkpoints(self) -> Self:
        """The settings that decide which checkpoints fit: without logging, debugging and epochs."""
        monitor = (self.monitor or "").removeprefix("val_")
        monitored = tuple(metric for metric in self.metrics if metric.short_name == monitor)
        return self.model_copy(update={"epochs": None, "eager": False, "metrics": monitored})


class Checkpoints(Section):
    keep: Annotated[int, Field(ge=2)] = 3
    """How many of the newest are kept, beside the initial and the best one."""
    minutes: NonNegativeFloat = 10.0
    """Time after which a checkpoint is written within an epoch."""


class Wandb(Section):
    project: str = "cropline"
    """The Weights & Biases project."""
    entity: str | None = None
    """Its user or team."""
    group: str | None = None
    """The group of runs."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {} if value is True else value


class Tracking(Section):
    tensorboard: bool = True
    """Writes TensorBoard events beside the checkpoints."""
    histograms: bool = False
    """Adds histograms of the weights after each epoch."""
    profile: bool = False
    """Adds a profiler trace of a few steps."""
    wandb: Wandb | None = None
    """Logs to Weights & Biases: `true`, or these keys."""
    mlflow: Mlflow | None = None


class Resources(Section):
    gpus: NonNegativeInt | None = None
    """GPUs to use, by default all. With fewer, the Embedder and the Trainer stop.

    Scoring and serving use only the first. In one Python process, the first call decides.
    """
    deterministic: bool = False
    """Uses TensorFlow's op determinism, which is slower. A GPU needs it to resume exactly."""
    inter_op_threads: PositiveInt | None = None
    """Operations that run side by side."""
    intra_op_threads: PositiveInt | None = None
    """Threads within one operation. In LiteRT, each thread holds a copy of the backbone."""
    input_threads: PositiveInt | None = None
    """Threads that decode and augment."""
    parallel_reads: PositiveInt | None = None
    """Shards that are read ahead at once."""
    prefetch: PositiveInt | None = None
    """Batches that are made ahead."""
    cache: Literal["auto", "pixels", "records", "none"] = "auto"
    """What stays in memory. `auto` takes the first that fits in a quarter of what is free."""
