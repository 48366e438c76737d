# `cropline serve` as a KServe predictor. Name your image, and apply it in the namespace of your runs.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: cropline
  annotations:
    # A plain Deployment, since Knative mounts a claim only where that has been turned on.
    # From 0.16 on KServe calls this mode Standard, and 0.20 still takes both names.
    serving.kserve.io/deploymentMode: RawDeployment
  labels:
    # The full Kubeflow platform would add Istio's sidecar, which refuses every request.
    sidecar.istio.io/inject: "false"
spec:
  predictor:
    minReplicas: 1
    automountServiceAccountToken: false
    securityContext:
      runAsNonRoot: true
      runAsUser: 1000
      runAsGroup: 1000
      seccompProfile: {type: RuntimeDefault}
    containers:
      - name: kserve-container
        image: example.com/cropline:1.0
        command: [cropline, serve, --host=0.0.0.0, --port=8080, --workspace=/volume/workspace]
        env:
          - {name: PROTOCOL, value: v2}
          # The pod waits until this secret exists.
          - name: CROPLINE_TOKEN
            valueFrom: {secretKeyRef: {name: cropline-serve, key: token}}
        ports:
          - {containerPort: 8080, protocol: TCP}
        readinessProbe:
          httpGet: {path: /health, port: 8080}
          timeoutSeconds: 5
        # KServe's own limits are 1 core and 2 GB.
        resources:
          requests: {cpu: "2", memory: 4Gi}
          limits: {cpu: "2", memory: 4Gi}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
        volumeMounts:
          - {name: work, mountPath: /volume, readOnly: true}
    volumes:
      - name: work
        persistentVolumeClaim: {claimName: cropline-work, readOnly: true}
