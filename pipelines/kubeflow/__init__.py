"""The pipeline on Kubeflow: compiled and submitted from anywhere, and run one stage to a pod."""
