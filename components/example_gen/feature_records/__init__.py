"""Feature records as a source: TFRecords of `tf.Example`, and saved `tf.data.Dataset`s."""
