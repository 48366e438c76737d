"""The input pipeline. Images stay uint8; normalisation belongs to the model."""

from dataclasses import dataclass, field
from functools import partial

import tensorflow as tf
from joblib import cpu_count

from components.core.artifacts.transformed import Transformed
from components.core.features.tensors import numbers
from components.core.images import geometry, tensors
from components.core.recipe.schema import Training
from components.core.recipe.training import Resources
from components.core.stage.memory import free_memory
from components.trainer.input import crops, mixing, order
from components.trainer.input.compiled import without_autograph
from components.trainer.input.policies import Policy
from components.trainer.input.stores import Examples, OnDisk
from components.trainer.loop.feed import ONE_WORKER, WorkerShard

# Images, labels and weights; with mixing also mix_labels and ratio. A weight of 0 marks padding.
# Where the recipe has outputs, `targets` holds each example's labels as a `tf.Example`.
Batch = dict[str, tf.Tensor]


@dataclass(frozen=True)
class ImageInput:
    folder: str
    data: Transformed
    settings: Training
    resources: Resources = field(default_factory=Resources)

    def records(self, split: str) -> order.Records:
        return order.Records(self.folder, self.data.shards[split])

    def steps(self, split: str) -> int:
        return self.records(split).steps(self.settings.train.batch_size)

    @without_autograph
    def training(
        self, start: int = 0, worker: WorkerShard = ONE_WORKER, prefetch: bool = True
    ) -> tf.data.Dataset:
        """Endless augmented batches, from step `start`. Skipped records aren't decoded."""
        augment, train = self.settings.augment, self.settings.train
        size = worker.of(train.batch_size)
        policy = Policy(augment) if augment.randaugment or augment.autoaugment else None
        late = augment.mixes and augment.order == "after_mixing"
        batches, store = order.shuffled_batches(
            self.records("train"),
            train.batch_size,
            worker,
            seed=self.settings.seed,
            start=start,
            buffer=train.shuffle_buffer,
            resources=self.resources,
        )
        batches = batches.enumerate(start).map(partial(self._plan, store, policy, worker))
        batches = self._each(batches, partial(self._cut, store, None if late else policy), size)
        if augment.mixes:
            batches = batches.enumerate(start).map(
                partial(self._mix, worker), self._parallel, deterministic=True
            )
        if policy and late:
            batches = self._each(batches, partial(_augment, policy), size)
        return self._finished(batches, prefetch)

    @without_autograph
    def evaluation(self, split: str, worker: WorkerShard = ONE_WORKER) -> tf.data.Dataset:
        """Each example of a split once, never augmented or mixed."""
        batch_size = self.settings.train.batch_size
        batches, store = order.each_once(self.records(split), batch_size, worker)

        def describe(scalars: tf.Tensor, weights: tf.Tensor) -> Batch:
            return self._labelled(store.examples(scalars), weights)

        cut = partial(self._cut, store, None)
        return self._finished(self._each(batches.map(describe), cut, worker.of(batch_size)))

    def synthetic(self, worker: WorkerShard = ONE_WORKER) -> tf.data.Dataset:
        """One batch of noise, endlessly, which costs the input nothing."""
        size = worker.of(self.settings.train.batch_size)
        seed = [self.settings.seed, worker.index]
        images = tf.random.stateless_uniform(
            [size, *self.settings.image.size, 3], seed, 0, 256, tf.int32
        )
        labels = tf.random.stateless_uniform([size], seed, 0, len(self.data.classes), tf.int32)
        batch = {"images": tf.cast(images, tf.uint8), "labels": labels, "weights": tf.ones([size])}
        if self.settings.augment.mixes:
            batch.update(mix_labels=tf.roll(labels, -1, axis=0), ratio=tf.ones([size]))
        return tf.data.Dataset.from_tensors(batch).repeat()

    @property
    def _parallel(self) -> int:
        return int(self.resources.input_threads or tf.data.AUTOTUNE)

    def _each(self, batches: tf.data.Dataset, function: object, size: int) -> tf.data.Dataset:
        examples = batches.unbatch().map(function, self._parallel, deterministic=True)
        return examples.batch(size, drop_remainder=True)

    def _finished(self, batches: tf.data.Dataset, prefetch: bool = True) -> tf.data.Dataset:
        options = tf.data.Options()
        # The images are spread over the threads already; splitting one op again only costs.
        options.threading.max_intra_op_parallelism = 1
        if self.resources.input_threads:
            options.threading.private_threadpool_size = self.resources.input_threads
        # By default it tunes its threads and buffers to the whole node.
        options.autotune.cpu_budget = cpu_count()
        options.autotune.ram_budget = max(1, free_memory() // 2)
        options.experimental_optimization.inject_prefetch = False
        if prefetch:
            batches = batches.prefetch(self.resources.prefetch or tf.data.AUTOTUNE)
        return batches.with_options(options)

    def _labelled(self, examples: Examples, weights: tf.Tensor) -> Batch:
        labels = numbers(examples.labels, self.data.classes)
        batch = {"images": examples.images, "labels": labels, "weights": weights}
        return {**batch, "targets": examples.targets} if self.settings.outputs else batch

    def _plan(
        self,
        store: OnDisk,
        policy: Policy | None,
        worker: WorkerShard,
        step: tf.Tensor,
        batch: tuple[tf.Tensor, tf.Tensor],
    ) -> Batch:
        """Makes a batch's random choices, from the seed, the step and each example's place."""
        augment, batch_size = self.settings.augment, self.settings.train.batch_size
        examples, size = store.examples(batch[0]), worker.of(batch_size)
        needs = [1, crops.DRAWS, policy.draws if policy else 0, int(augment.turns)]
        seed = tf.stack([self.settings.seed, step])
        draws = tf.random.stateless_uniform([batch_size, sum(needs)], seed)
        mine = draws[worker.index * size : (worker.index + 1) * size]
        for_flip, for_crop, for_policy, for_turn = tf.split(mine, needs, axis=1)
        plan = self._labelled(examples, batch[1])
        if augment.flip:
            plan["flip"] = for_flip[:, 0] < 0.5
        if augment.turns:
            quarters = geometry.quarter_turns(self.settings.image.size)
            plan["turn"] = tf.gather(quarters, tf.cast(for_turn[:, 0] * len(quarters), tf.int32))
        if augment.crops:
            target = self.settings.image.size
            plan["window"] = crops.windows(
                examples.heights, examples.widths, for_crop, augment.crop, target
            )
            plan["width"] = examples.widths
        if policy:
            plan["branches"], plan["places"] = policy.plan(for_policy)
        return plan

    def _cut(self, store: OnDisk, policy: Policy | None, plan: Batch) -> Batch:
        example = dict(plan)
        if "window" in plan:
            window = store.window(plan["images"], example.pop("window"), example.pop("width"))
            image = tensors.resize(window, self.settings.image.size)
        else:
            image = tensors.evaluation_view(store.whole(plan["images"]), self.settings.image)
        if "turn" in plan:
            image = tf.ensure_shape(tf.image.rot90(image, example.pop("turn")), image.shape)
        example["images"] = image
        if "flip" in plan:
            example["images"] = tf.cond(
                example.pop("flip"), lambda: tf.reverse(image, [1]), lambda: image
            )
        return _augment(policy, example) if policy else example

    def _mix(self, worker: WorkerShard, step: tf.Tensor, batch: Batch) -> Batch:
        seed = tf.random.fold_in(tf.stack([self.settings.seed, step]), worker.index)
        mixed = mixing.mix(batch["images"], batch["labels"], self.settings.augment, seed)
        return {**batch, **mixed._asdict()}


def _augment(policy: Policy, example: Batch) -> Batch:
    example = dict(example)
    example["images"] = policy.apply(
        example["images"], example.pop("branches"), example.pop("places")
    )
    return example
