apiVersion: v1
kind: Service
metadata:
  name: cropline-serving
spec:
  selector: {app.kubernetes.io/name: cropline-serving}
  ports:
    - {name: grpc, port: 8500}
    - {name: http, port: 8501}
---
# TensorFlow Serving takes no token, so only this namespace's pods with the label may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cropline-serving
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: cropline-serving}
  ingress:
    - from:
        - podSelector:
            matchLabels: {cropline-client: "true"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cropline-serving
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cropline-serving}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cropline-serving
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
        - name: serving
          # Its TensorFlow must not be older than the one that exported the model.
          image: tensorflow/serving:2.21.0
          command: [tensorflow_model_server]
          args:
            - --port=8500
            - --rest_api_port=8501
            - --model_name=cropline
            - --model_base_path=/volume/workspace/serving
          readinessProbe:
            httpGet: {path: /v1/models/cropline, port: 8501}
          resources:
            requests: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: work, mountPath: /volume, readOnly: true}
      volumes:
        - name: work
          persistentVolumeClaim: {claimName: cropline-work, readOnly: true}
