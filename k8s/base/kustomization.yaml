# What every run needs. Set `namespace` to that of your runs, here and in each overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources:
  - volume.yaml
  - access.yaml
