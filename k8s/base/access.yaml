# For `kubeflow.service_account: cropline`. It may do far less than Kubeflow's default account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cropline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cropline
rules:
  # What Argo, and Kubeflow's driver and launcher, do in each task's pod.
  - apiGroups: [argoproj.io]
    resources: [workflowtaskresults]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kfp-launcher]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [mlpipeline-minio-artifact]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  # Only for kubeflow.workers above 1.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, deletecollection]
  - apiGroups: [""]
    resources: [services]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cropline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cropline}
subjects:
  - {kind: ServiceAccount, name: cropline}
