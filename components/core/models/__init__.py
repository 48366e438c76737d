"""The networks. A new source of backbones is a module and a line in `classifier.SOURCES`.

The module has `offers` and `build`, as small_cnn.py does.
"""

from components.core.models import cuda

# Every command, Beam worker and `import cropline` comes by here before it starts TensorFlow.
cuda.prepare()
