apiVersion: batch/v1
kind: CronJob
metadata:
  name: cropline
spec:
  schedule: "0 3 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      backoffLimit: 2
      podFailurePolicy:
        rules:
          # A pre-empted run goes on from its checkpoint. Bad data and a refusal would only repeat.
          - action: Ignore
            onPodConditions: [{type: DisruptionTarget}]
          - action: FailJob
            onExitCodes: {operator: In, values: [2, 3]}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          terminationGracePeriodSeconds: 120
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: run
              image: cropline
              command: [cropline, run, /recipe/recipe.yaml, --workspace, /volume/workspace]
              env:
                - {name: HF_HOME, value: /volume/workspace/downloads/huggingface}
                # Without these, the libraries size themselves by the node.
                - name: LOKY_MAX_CPU_COUNT
                  valueFrom: {resourceFieldRef: {resource: requests.cpu}}
                - {name: OMP_NUM_THREADS, value: $(LOKY_MAX_CPU_COUNT)}
                - {name: TF_NUM_INTRAOP_THREADS, value: $(LOKY_MAX_CPU_COUNT)}
                - {name: TF_NUM_INTEROP_THREADS, value: $(LOKY_MAX_CPU_COUNT)}
                - name: CROPLINE_MEMORY_BYTES
                  valueFrom: {resourceFieldRef: {resource: requests.memory}}
              # For a GPU, take the GPU image and add `limits: {nvidia.com/gpu: 1}`.
              resources:
                requests: {cpu: "2", memory: 8Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: work, mountPath: /volume}
                - {name: data, mountPath: /data, readOnly: true}
                - {name: recipe, mountPath: /recipe}
          volumes:
            - name: work
              persistentVolumeClaim: {claimName: cropline-work}
            - name: data
              persistentVolumeClaim: {claimName: cropline-data, readOnly: true}
            - name: recipe
              configMap: {name: cropline-recipe}
