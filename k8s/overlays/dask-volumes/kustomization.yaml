# The Dask cluster, for data and a workspace on volumes. Its workers mount them where the stages do.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources:
  - ../dask
  - ../nfs-data
patches:
  - path: volumes.yaml
