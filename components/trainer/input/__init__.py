"""From transformed records to augmented batches, inside the tf.data graph."""
