apiVersion: v1
kind: Service
metadata:
  name: pullguard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "pullguard.labels" . | nindent 4 }}
    app.kubernetes.io/component: server
spec:
  selector:
    {{- include "pullguard.selector" "server" | nindent 4 }}
  ports:
    - name: webhook
      port: {{ .Values.ports.service }}
      targetPort: webhook
    - name: metrics
      port: 8080
      targetPort: metrics
