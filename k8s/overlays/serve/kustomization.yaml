# `cropline serve` on the pushed models. It takes up each new version, and each rollback.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources:
  - ../../base
  - serve.yaml
images:
  - {name: cropline, newName: example.com/cropline, newTag: "1.0"}
