# For the Prometheus Operator: scrapes the pods of overlays/serve, and alerts on drift.
# Without the operator, the rule's `spec` is a rule file of Prometheus as it stands.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: cropline-serve
  namespace: kubeflow
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cropline-serve}
  podMetricsEndpoints:
    - port: http
      interval: 30s
      authorization:
        credentials: {name: cropline-serve, key: token}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: cropline-drift
  namespace: kubeflow
spec:
  groups:
    - name: cropline-drift
      rules:
        - alert: CroplinePhotosDrifted
          # Most of the time, and not all of it: a signal near its limit comes and goes.
          expr: avg_over_time(cropline_drifted[15m]) > 0.5
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The recent photos differ from those that the model was tested on.
            description: >-
              On {{ $labels.instance }}, these have moved:
              {{- range printf "cropline_drift_moved{instance=%q} == 1" $labels.instance | query | sortByLabel "signal" }} {{ .Labels.signal }}{{ end }}.
              Check the camera and the light, and run `cropline evaluate` on a folder of recent photos.
        - alert: CroplineManyPartsFail
          expr: avg_over_time(cropline_drift_moved{signal="rejects"}[15m]) > 0.5
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Many more parts fail than good ones do. Check the line, and the camera.
