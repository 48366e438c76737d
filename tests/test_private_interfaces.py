"""Each fails when a library changes the private interface that one of our adapters uses."""

import inspect

import keras
import kfp
import numpy as np
import pytest
import tensorflow as tf
from tfx.dsl.components.base.base_executor import BaseExecutor
from tfx.orchestration.portable import launcher

from components.core.models import internals
from components.core.recipe import load_recipe
from components.core.stage.component import RunSettings
from components.core.stages import STAGES
from pipelines import dag, tfx_internals
from pipelines.workspace import Workspace
from tests.data_sets import write


def test_beam_dag_runner_hands_us_each_node_in_order(tmp_path):
    launched = []
    pipeline = dag.compiled(RunSettings(load_recipe(tmp_path)), Workspace(tmp_path / "workspace"))
    tfx_internals.run_on_beam(pipeline, launched.append)
    assert launched == [node.pipeline_node.node_info.id for node in pipeline.nodes]
    assert (launched[0], launched[-1]) == (STAGES[0], STAGES[-1])


def test_a_tfx_launch_starts_with_the_half_that_asks_the_cache():
    source = inspect.getsource(launcher.Launcher.launch)
    assert "self._prepare_execution()" in source
    assert ".is_execution_needed" in source


def test_a_tfx_executor_keeps_its_context():
    class Executor(BaseExecutor):
        Do = None

    context = BaseExecutor.Context(pipeline_run_id="run")
    assert Executor(context)._context.pipeline_run_id == "run"


def test_the_kfp_client_checks_health_through_the_api_that_we_call():
    source = inspect.getsource(kfp.Client.get_kfp_healthz)
    assert "self._healthz_api.healthz_service_get_healthz(" in source


def test_keras_gives_the_shape_of_a_nested_models_newest_call():
    nested = keras.Sequential([keras.Input([None, None, 3]), keras.layers.Conv2D(4, 3)])
    nested(keras.Input([8, 8, 3]))
    assert internals.last_output_shape(nested) == (None, 6, 6, 4)


def test_keras_hub_names_the_class_of_a_preset(tmp_path):
    write(tmp_path, {"config.json": '{"model_type": "vit", "architectures": ["ViTModel"]}'})
    assert internals.backbone_class(str(tmp_path)).__name__ == "ViTBackbone"


def test_tensorflow_freezes_a_functions_variables():
    weight = tf.Variable(2.0)
    function = tf.function(lambda x: weight * x).get_concrete_function(tf.TensorSpec([]))
    frozen, graph = internals.frozen(function), internals.frozen_graph(function)
    weight.assign(5.0)
    assert np.ravel(frozen(tf.constant(3.0))).tolist() == [6]

    def imported(x):
        return tf.import_graph_def(graph, {function.inputs[0].name: x}, [function.outputs[0].name])

    assert tf.compat.v1.wrap_function(imported, [tf.TensorSpec([])])(tf.constant(3.0)) == [6]


def test_keras_sums_gradients_in_the_method_that_we_replace():
    optimizer = keras.optimizers.SGD()
    assert "self._all_reduce_sum_gradients(" in inspect.getsource(optimizer._backend_update_step)


@pytest.mark.parametrize("kind", [keras.optimizers.Adam, keras.optimizers.AdamW])
def test_fused_adam_takes_the_steps_of_kerass_own(kind):
    values = np.random.default_rng(0).normal(size=(6, 4, 3)).astype("float32")
    results = []
    for fuse in (False, True):
        optimizer, weight = kind(0.1, beta_2=0.9, weight_decay=0.05), keras.Variable(values[0])
        if fuse:
            internals.fuse_adam(optimizer)
        for gradient in values[1:]:
            optimizer.apply([tf.constant(gradient)], [weight])
        optimizer.apply([tf.IndexedSlices(tf.ones([1, 3]), tf.constant([2]), [4, 3])], [weight])
        results.append(weight.numpy())
    np.testing.assert_allclose(*results, atol=1e-5)
    assert np.abs(results[0] - values[0]).max() > 0.1
