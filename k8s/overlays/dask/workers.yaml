apiVersion: apps/v1
kind: Deployment
metadata:
  name: cropline-dask-worker
spec:
  replicas: 4
  selector:
    matchLabels: {app.kubernetes.io/name: cropline-dask, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cropline-dask
        app.kubernetes.io/component: worker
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
        - name: worker
          image: cropline
          command:
            - dask
            - worker
            - tcp://cropline-dask:8786
            - --nthreads=1
            - --memory-limit=4GiB
            - --no-dashboard
          envFrom:
            - secretRef: {name: cropline-s3, optional: true}
          # Without these, the libraries size themselves by the node.
          env:
            - {name: LOKY_MAX_CPU_COUNT, value: "1"}
            - {name: OMP_NUM_THREADS, value: "1"}
            - {name: TF_NUM_INTRAOP_THREADS, value: "1"}
            - {name: TF_NUM_INTEROP_THREADS, value: "1"}
            - name: CROPLINE_MEMORY_BYTES
              valueFrom: {resourceFieldRef: {resource: requests.memory}}
          resources:
            requests: {cpu: "1", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
