# The data on an NFS server, read-only. In the recipe: `kubeflow.data_volume: cropline-data`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources:
  - ../../base
  - data.yaml
