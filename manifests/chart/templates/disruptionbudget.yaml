apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pullguard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "pullguard.labels" . | nindent 4 }}
spec:
  # Unlike minAvailable, this cannot block a drain when there is one replica.
  maxUnavailable: 1
  {{- if semverCompare ">=1.27.0-0" .Capabilities.KubeVersion.Version }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels:
      {{- include "pullguard.selector" "server" | nindent 6 }}
