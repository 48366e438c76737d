apiVersion: v1
kind: PersistentVolume
metadata:
  name: cropline-data
spec:
  accessModes: [ReadOnlyMany]
  capacity: {storage: 1Ti}
  storageClassName: ""
  # Kubeflow can't mount a claim read-only, so the volume itself is.
  mountOptions: [ro]
  nfs: {server: nfs.example.com, path: /exports/photos, readOnly: true}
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
