apiVersion: apps/v1
kind: Deployment
metadata:
  name: cropline-dask-worker
spec:
  template:
    spec:
      containers:
        - name: worker
          env:
            - {name: HF_HOME, value: /volume/workspace/downloads/huggingface}
          volumeMounts:
            - {name: work, mountPath: /volume}
            - {name: data, mountPath: /data, readOnly: true}
      volumes:
        - name: work
          persistentVolumeClaim: {claimName: cropline-work}
        - name: data
          persistentVolumeClaim: {claimName: cropline-data, readOnly: true}
