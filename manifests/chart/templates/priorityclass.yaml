{{- if not .Values.priorityClassName -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: pullguard
  labels:
    {{- include "pullguard.labels" . | nindent 4 }}
# The highest that a user may define. Some providers keep the system classes for kube-system.
value: 1000000000
description: Other pods need pullguard to pull their images.
{{- end }}
