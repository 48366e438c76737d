apiVersion: v1
kind: Service
metadata:
  name: cropline-dask
spec:
  selector: {app.kubernetes.io/name: cropline-dask, app.kubernetes.io/component: scheduler}
  ports:
    - {name: tcp-dask, port: 8786}
---
# Dask runs any code that it is sent, so only this namespace may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cropline-dask
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: cropline-dask}
  ingress:
    - from: [{podSelector: {}}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cropline-dask-scheduler
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: cropline-dask, app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cropline-dask
        app.kubernetes.io/component: scheduler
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
        - name: scheduler
          image: cropline
          command: [dask, scheduler, --port=8786, --no-dashboard]
          resources:
            requests: {cpu: 250m, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
