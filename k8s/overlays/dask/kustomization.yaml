# A Dask cluster for data and a workspace in S3. recipe.yaml sends a run's Beam jobs to it.
# The workers take their endpoint and credentials from a Secret:
#     kubectl -n kubeflow create secret generic cropline-s3 --from-env-file=s3.env
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources:
  - scheduler.yaml
  - workers.yaml
# It must be the recipe's kubeflow.image.
images:
  - {name: cropline, newName: example.com/cropline, newTag: "1.0"}
