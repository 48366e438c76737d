import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from components.core.features import tensors
from components.core.recipe.augment import Augment
from components.core.storage import records
from components.trainer.input import mixing
from components.trainer.input.mixing import mix
from tests.data_sets import plain_head


def mixed(count, step=0, side=24, **settings):
    """Flat images, black and white in turn; gives each one's share of its own tone, per pixel."""
    tones = np.arange(count) % 2
    images = tf.constant(
        np.broadcast_to(255 * tones[:, None, None, None], (count, side, side + 8, 3)), tf.uint8
    )
    found = mix(images, tf.range(count), Augment(**settings), tf.constant([1, step], tf.int64))
    assert found.mix_labels.numpy().tolist() == [*range(1, count), 0]
    own = 1 - np.abs(found.images.numpy() / 255 - tones[:, None, None, None])
    return own, found.ratio.numpy()


def test_cutmixs_ratio_is_the_area_that_was_not_pasted():
    own, ratio = mixed(2000, cutmix=True)
    assert set(np.unique(own)) == {0, 1}
    assert own.mean(axis=(1, 2, 3)) == pytest.approx(ratio, abs=1e-6)
    pasted = own[..., 0] == 0
    assert (pasted == (pasted.any(axis=2)[:, :, None] & pasted.any(axis=1)[:, None])).all()
    # A side s = sqrt(1 - u) about a uniform centre keeps s - s^2/4 after clipping: E[its square].
    assert 1 - ratio.mean() == pytest.approx(1 / 2 - 1 / 5 + 1 / 48, abs=0.015)


@pytest.mark.parametrize("alpha", [0.2, 1.0, 4.0])
def test_mixups_ratios_follow_their_beta_distribution_and_are_the_blend(alpha):
    own, ratio = mixed(2000, mixup=alpha)
    assert np.abs(own - ratio[:, None, None, None]).max() <= 0.51 / 255
    inner = np.linspace(0.001, 0.999, 50)
    assert (ratio[:, None] <= inner).mean(axis=0) == pytest.approx(
        stats.beta(alpha, alpha).cdf(inner), abs=0.035
    )


def kinds(count, step, **settings):
    own, _ = mixed(count, step, cutmix=True, mixup=20, **settings)
    return [bool(((image > 0) & (image < 1)).all()) for image in own[: count - count % 2]]


@pytest.mark.parametrize("count", [2, 7, 8])
def test_half_of_any_batch_gets_each_mix_and_no_image_is_lost(count):
    for step in range(4):
        assert sum(kinds(count, step)) == count // 2


def test_by_batch_each_batch_gets_one_of_them():
    assert {sum(kinds(8, step, mix_by="batch")) for step in range(12)} == {0, 8}


def test_labels_are_mixed_and_then_smoothed():
    labels = tf.constant([records.serialize({"label": [name]}) for name in "ac"])
    smoothed = tensors.targets(labels, [plain_head(list("abcd"))], smoothing=0.2)[""]
    mixed = mixing.blend(smoothed, tf.constant([0.75, 0.75]))
    assert mixed.numpy()[0] == pytest.approx([0.65, 0.05, 0.25, 0.05])
