{{- if .Values.tls.certManager.enabled -}}
{{- if not .Values.tls.certManager.issuerRef -}}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: pullguard-self-signed
  namespace: {{ quote .Release.Namespace }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: pullguard-ca
  namespace: {{ quote .Release.Namespace }}
spec:
  isCA: true
  commonName: pullguard-ca
  secretName: pullguard-ca
  # cert-manager does not overlap CAs, so this one lasts, and keeps its key when renewed.
  duration: 87600h
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Never
  issuerRef:
    name: pullguard-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: pullguard-ca
  namespace: {{ quote .Release.Namespace }}
spec:
  ca:
    secretName: pullguard-ca
---
{{ end -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: pullguard-serving
  namespace: {{ quote .Release.Namespace }}
spec:
  secretName: pullguard-serving
  dnsNames: [pullguard.{{ .Release.Namespace }}.svc]
  usages: [digital signature, server auth]
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Always
  issuerRef:
    {{- .Values.tls.certManager.issuerRef | default (dict "name" "pullguard-ca") | toYaml | nindent 4 }}
{{- end }}
