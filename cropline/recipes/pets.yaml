# cropline run recipe:pets --set data.path=oxford-iiit-pet
#
# Oxford-IIIT Pet: 37 breeds, with images/ and annotations/ as the two archives unpack. Val is cut
# from its trainval list, and its test list is the gate's.
#
# Not measured on the full data set. The floor below only catches a training that went wrong.
data:
  path: oxford-iiit-pet
  format: filenames
crop:
  mode: whole # Its boxes are heads.
image:
  size: 128
augment:
  flip: true
model:
  backbone: hf://timm/resnet50.a1_in1k
  freeze: false
train:
  epochs: 10
  batch_size: 64
  optimizer: adam
  learning_rate: 0.001
gate:
  min: {accuracy: 0.7}
