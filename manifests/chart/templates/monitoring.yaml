{{- $labels := include "pullguard.labels" . | fromYaml }}
{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: pullguard
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- merge dict $labels .labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "pullguard.selector" "server" | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .interval }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: pullguard
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- merge dict $labels .labels | toYaml | nindent 4 }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: pullguard-dashboard
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- merge dict $labels .labels | toYaml | nindent 4 }}
data:
  pullguard.json: |
    {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
