apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "drainlock.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "drainlock.selector" . | nindent 6 }}
