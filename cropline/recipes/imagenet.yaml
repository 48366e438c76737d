# cropline run recipe:imagenet --set data.path=imagenet-object-localization-challenge
#
# ResNet-50 from scratch on ImageNet, with the augmentation of NFNets (Brock et al., 2021). Whole
# images and full-size records, and the 50,000 validation images as the test split, so that its
# top-1 accuracy compares with published ones. For a node of several GPUs, and days.
#
# Not measured: neither the accuracy nor the time is known.
data:
  path: imagenet-object-localization-challenge
  format: ilsvrc
  holdout: 10000
crop:
  mode: whole
  stored_size: full
image:
  size: 224
  eval_crop: resize_crop_32
augment:
  name: cutmix_mixup_randaugment_405
  crop: imagenet
  flip: true
  order: after_mixing
model:
  backbone: hf://timm/resnet50.a1_in1k
  weights: random
train:
  epochs: 360
  batch_size: 1024
  optimizer: {name: sgd, args: {momentum: 0.9, nesterov: true}}
  learning_rate: 0.4
  warmup_epochs: 5
  weight_decay: 0.0002 # Decoupled: with momentum 0.9, like an L2 penalty of 0.00002.
  label_smoothing: 0.1
  class_weights: none
  monitor: accuracy
  early_stopping: false
  precision: mixed_float16
