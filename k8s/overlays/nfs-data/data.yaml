apiVersion: v1
kind: PersistentVolume
metadata:
  name: cropline-data
spec:
  accessModes: [ReadOnlyMany]
  capacity: {storage: 1Ti}
  storageClassName: ""
  # Kubeflow can't mount a claim read-only, and the kubelet ignores `nfs.readOnly` here.
  mountOptions: [ro]
  nfs: {server: nfs.example.com, path: /exports/photos}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cropline-data
spec:
  accessModes: [ReadOnlyMany]
  storageClassName: ""
  volumeName: cropline-data
  resources:
    requests: {storage: 1Ti}
