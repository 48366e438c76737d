# Retraining on a cluster without Kubeflow: the whole pipeline in one pod.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources:
  - ../nfs-data
  - cronjob.yaml
configMapGenerator:
  - name: cropline-recipe
    files: [recipe.yaml]
images:
  - {name: cropline, newName: example.com/cropline, newTag: "1.0"}
