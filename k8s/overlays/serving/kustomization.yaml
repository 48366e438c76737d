# TensorFlow Serving on the pushed models. It takes up each new version, and each rollback.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources:
  - ../../base
  - serving.yaml
