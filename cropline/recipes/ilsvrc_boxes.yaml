# cropline run recipe:ilsvrc_boxes --set data.path=imagenet-object-localization-challenge
#
# A classifier of ILSVRC's box crops, from Kaggle's download as it unpacks. An image without XML is
# one whole-image example. For GPUs.
#
# Not measured. Its accuracy counts crops, and the backbone has seen these training images, so it
# doesn't compare with published ImageNet figures.
data:
  path: imagenet-object-localization-challenge
  format: ilsvrc
  holdout: 10000
crop:
  mode: boxes
image:
  size: 224
  eval_crop: resize_crop_1
augment:
  crop: {area: [0.7, 1]} # A box is tight already.
  flip: true
model:
  backbone: hf://timm/resnet50.a1_in1k
  head_epochs: 1
train:
  epochs: 10
  batch_size: 256
  optimizer: adamw
  learning_rate: 0.0005
  weight_decay: 0.02
  warmup_epochs: 0.5
  label_smoothing: 0.1
  class_weights: none
  precision: mixed_float16
