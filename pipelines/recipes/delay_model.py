"""A message-passing network that predicts each flow's delay.

Flows, links and hops (one flow on one link) each have a state. In each round a hop hears from its
flow, its link and the hops beside it, and links and flows hear from their hops. A flow's delay is
the sum of its hops' waits. The networks of a batch are joined into one.
"""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from components.core.features.values import Feature

_BITS_IN_A_GIGABIT = 1e9


def _block(width: int) -> keras.Layer:
    layers = [keras.layers.Dense(width, activation="silu"), keras.layers.Dense(width)]
    return keras.Sequential([*layers, keras.layers.LayerNormalization()])


def _joined(indices: tf.RaggedTensor, into: tf.RaggedTensor) -> tf.Tensor:
    """Places within each network as places in the whole batch."""
    by_network = indices.merge_dims(1, 2)
    return by_network.values + tf.gather(into.row_starts(), by_network.value_rowids())


class DelayNetwork(keras.Model):
    min_max_scores_fields = ("flow_traffic", "flow_packets", "flow_packet_size", "link_capacity")

    def __init__(self, width: int, rounds: int) -> None:
        super().__init__()
        self.first_flows, self.first_links, self.first_hops = (_block(width) for _ in range(3))
        self.rounds = [[_block(width) for _ in range(3)] for _ in range(rounds)]
        self.readout = keras.Sequential(
            [keras.layers.Dense(width, activation="silu"), keras.layers.Dense(1)]
        )

    def set_min_max_scores(self, scores: Mapping[str, tuple[Any, Any]]) -> None:
        self._scores = {name: [part.tolist() for part in pair] for name, pair in scores.items()}

    def _scaled(self, inputs: Mapping[str, Any], name: str) -> tf.Tensor:
        minimum, scale = self._scores[name]
        return (inputs[name].values - list(minimum)) * list(scale)

    def call(self, inputs: Mapping[str, Any]) -> tf.RaggedTensor:
        traffic, capacity = inputs["flow_traffic"], inputs["link_capacity"]
        paths, crossings = inputs["link_to_path"].values, inputs["path_to_link"]
        # For each hop, its flow and its link; for each link, its hops.
        flow_of, link_of = paths.value_rowids(), _joined(inputs["link_to_path"], capacity)
        starts = tf.gather(paths.row_starts(), _joined(crossings[..., 0], traffic))
        hops_of = crossings.values.with_values(starts + crossings.flat_values[:, 1])

        def of_links(values: tf.Tensor, pool: Any = tf.math.unsorted_segment_sum) -> tf.Tensor:
            return pool(tf.gather(values, hops_of.values), hops_of.value_rowids(), hops_of.nrows())

        def of_flows(values: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_mean(values, flow_of, paths.nrows())

        share = tf.gather(traffic.values, flow_of) / tf.gather(capacity.values, link_of)
        share /= _BITS_IN_A_GIGABIT
        load = of_links(share)
        own = [self._scaled(inputs, name) for name in self.min_max_scores_fields[:3]]
        length = tf.cast(paths.row_lengths()[:, tf.newaxis], tf.float32) / 10
        flows = self.first_flows(tf.concat([*own, inputs["flow_type"].values, length], axis=1))
        packets = of_links(tf.gather(own[1], flow_of))
        excess = tf.tanh(10 * (load - 1))  # A queue fills once its link is nearly full.
        links = tf.concat([self._scaled(inputs, "link_capacity"), load, excess, packets], axis=1)
        links = self.first_links(links)
        hops = self.first_hops(
            tf.concat([share, tf.gather(flows, flow_of), tf.gather(links, link_of)], axis=1)
        )

        def neighbour(values: tf.Tensor, step: int) -> tf.Tensor:
            same_flow = tf.equal(tf.roll(flow_of, step, 0), flow_of)[:, tf.newaxis]
            return tf.roll(values, step, 0) * tf.cast(same_flow, values.dtype)

        for for_hops, for_links, for_flows in self.rounds:
            heard = [tf.gather(flows, flow_of), tf.gather(links, link_of)]
            hops += for_hops(tf.concat([hops, *heard, neighbour(hops, 1), neighbour(hops, -1)], 1))
            mean = of_links(hops, tf.math.unsorted_segment_mean)
            links += for_links(tf.concat([links, of_links(hops * share), mean], axis=1))
            flows += for_flows(tf.concat([flows, of_flows(hops)], axis=1))

        heard = [hops, tf.gather(flows, flow_of), tf.gather(links, link_of)]
        # Waits run from microseconds to many milliseconds, so the network gives their logarithm.
        waits = tf.exp(tf.minimum(self.readout(tf.concat(heard, axis=1)) - 4, 7))
        return traffic.with_values(tf.math.unsorted_segment_sum(waits, flow_of, paths.nrows()))


def build(
    inputs: Mapping[str, Feature], outputs: Mapping[str, int], width: int = 32, rounds: int = 3
) -> keras.Model:
    return DelayNetwork(width, rounds)
