"""Feature records as a source: TFRecords, saved `tf.data.Dataset`s, and tables."""
