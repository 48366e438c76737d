# PostgreSQL for ML Metadata. Make its password first:
#     kubectl -n kubeflow create secret generic cropline-metadata --from-literal=password="$(openssl rand -hex 24)"
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources:
  - ../../base
  - postgresql.yaml
