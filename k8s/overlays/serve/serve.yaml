apiVersion: v1
kind: Service
metadata:
  name: cropline-serve
spec:
  selector: {app.kubernetes.io/name: cropline-serve}
  ports:
    - {name: http, port: 8501}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cropline-serve
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cropline-serve}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cropline-serve
        # The full Kubeflow platform would add Istio's sidecar, which refuses every request.
        sidecar.istio.io/inject: "false"
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serve
          image: cropline
          command: [cropline, serve, --host=0.0.0.0, --workspace=/volume/workspace]
          env:
            # The pod waits until this secret exists.
            - name: CROPLINE_TOKEN
              valueFrom: {secretKeyRef: {name: cropline-serve, key: token}}
          ports:
            - {name: http, containerPort: 8501}
          readinessProbe:
            httpGet: {path: /health, port: 8501}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 1Gi}  # With the full image, ask for 4Gi.
            limits: {cpu: "2"}  # Each core that it may use holds a copy of the backbone.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: work, mountPath: /volume, readOnly: true}
      volumes:
        - name: work
          persistentVolumeClaim: {claimName: cropline-work, readOnly: true}
