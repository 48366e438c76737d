apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cropline-work
spec:
  # Stages run on different nodes, and several Trainer workers at once.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
