# Has Argo start a task again whose pod was evicted, pre-empted or deleted. An administrator applies it:
#     kubectl -n kubeflow patch configmap workflow-controller-configmap --patch-file k8s/argo-retries.yaml
# It replaces `workflowDefaults`, so first add any of your own.
data:
  workflowDefaults: |
    spec:
      ttlStrategy: {secondsAfterCompletion: 3600}  # As Kubeflow Pipelines 2.17 has it.
      templateDefaults:
        retryStrategy:
          limit: "2"  # A stage's `retries` take its place.
          retryPolicy: Always
          # These defaults also reach each DAG around a task, and without the expression one failure
          # would start them all again. 137 and 143 are the exit codes after SIGKILL and SIGTERM.
          expression: lastRetry.status == "Error" || lastRetry.exitCode in ["137", "143"]
