# Gives a new claim to the pods' user, since it belongs to root and Kubeflow can't set fsGroup.
# Set the image, and apply it once. It runs as root, which the restricted standard doesn't admit.
apiVersion: batch/v1
kind: Job
metadata:
  name: cropline-make-writable
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels: {sidecar.istio.io/inject: "false"}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: chown
          image: example.com/cropline:1.0
          command: [chown, "1000:1000", /volume]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: work, mountPath: /volume}
      volumes:
        - name: work
          persistentVolumeClaim: {claimName: cropline-work}
