apiVersion: v1
kind: Service
metadata:
  name: cropline-metadata
spec:
  selector: {app.kubernetes.io/name: cropline-metadata}
  ports:
    - {name: tcp-postgresql, port: 5432}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cropline-metadata
spec:
  serviceName: cropline-metadata
  selector:
    matchLabels: {app.kubernetes.io/name: cropline-metadata}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cropline-metadata, sidecar.istio.io/inject: "false"}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgresql
          image: postgres:17
          env:
            - {name: POSTGRES_USER, value: cropline}
            - {name: POSTGRES_DB, value: cropline}
            - {name: PGDATA, value: /var/lib/postgresql/data/cropline}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: cropline-metadata, key: password}
          readinessProbe:
            exec: {command: [pg_isready, --host=127.0.0.1, --username=cropline]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
