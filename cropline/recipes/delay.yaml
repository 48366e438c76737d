# cropline run recipe:delay --set data.path=delay
#
# Predicts the delay of each flow in a network, on the five folds of the Graph Neural Networking
# Challenge 2023 (BNN-UPC). The model is pipelines/recipes/delay_model.py.
#
# Measured: a MAPE of 35% on fold 0, after about 6 minutes on 2 cores.

data:
  path: delay
  format: tf_dataset
  source_splits:
    train: [fold1, fold2, fold3, fold4]
    test: fold0
  split: {val: 0.1}
  exclude: [flow_id, sample_file_id, sample_file_name]

inputs:
  - flow_traffic
  - flow_packets
  - flow_packet_size
  - flow_type
  - link_capacity
  - link_to_path # For each flow, its links.
  - path_to_link # For each link, its (flow, position) pairs.

outputs:
  delay:
    label: label # The second member of each saved element, in ms.
    loss: mape

model:
  backbone: pipelines.recipes.delay_model:build
  args: {width: 32, rounds: 3}

train:
  epochs: 20
  batch_size: 8
  optimizer: adam
  learning_rate: 0.001
  schedule: plateau
  plateau: {patience: 2}
  clip_norm: 50
  early_stopping: {patience: 6}

gate:
  max: {mape: 46}
