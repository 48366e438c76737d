# `cropline serve` on the pushed models. It takes up each new version, and each rollback.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources:
  - ../../base
  - serve.yaml
images:
  # The small image. A model of feature records, or of an earlier release, needs the full one.
  - {name: cropline, newName: example.com/cropline, newTag: 1.0-serve}
