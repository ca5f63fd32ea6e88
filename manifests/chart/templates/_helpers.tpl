{{- define "pullguard.labels" -}}
app.kubernetes.io/name: pullguard
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "pullguard.selector" -}}
app.kubernetes.io/name: pullguard
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "pullguard.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "pullguard.priorityClass" -}}
{{ .Values.priorityClassName | default "pullguard" }}
{{- end }}

{{- /* From 1.30, matchConditions and ValidatingAdmissionPolicy are stable and cannot be turned off. */}}
{{- define "pullguard.hasCEL" -}}
{{ if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}true{{ end }}
{{- end }}

{{- /* The Secret to mount, or nothing when pullguard makes its own certificates. */}}
{{- define "pullguard.suppliedCertificate" -}}
{{- $tls := .Values.tls }}
{{- if and $tls.certManager.enabled (or $tls.secretName $tls.caBundle) }}
  {{- fail "tls.certManager excludes tls.secretName and tls.caBundle" }}
{{- else if ne (empty $tls.secretName) (empty $tls.caBundle) }}
  {{- fail "tls.secretName and tls.caBundle go together" }}
{{- end }}
{{- ternary "pullguard-serving" $tls.secretName $tls.certManager.enabled }}
{{- end }}

{{- /* The configuration file. Text keeps its comments unless another value has to change it. */}}
{{- define "pullguard.config" -}}
{{- $given := .Values.config | default dict }}
{{- $isText := kindIs "string" $given }}
{{- $config := fromYaml (ternary $given (toYaml $given) $isText) }}
{{- if hasKey $config "Error" }}
  {{- fail (printf "config is not a YAML map: %s" $config.Error) }}
{{- end }}
{{- if and $isText (not .Values.mode) (not .Values.probes.caBundle) }}
  {{- $given }}
{{- else }}
  {{- $_ := set $config "mode" (.Values.mode | default $config.mode | default "enforce") }}
  {{- if .Values.probes.caBundle }}
    {{- $_ := set $config "probes" (set ($config.probes | default dict) "caFile" "/etc/pullguard/ca.pem") }}
  {{- end }}
  {{- toYaml $config }}
{{- end }}
{{- end }}

{{- define "pullguard.pullSecrets" -}}
{{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
{{- end }}
{{- end }}

{{- define "pullguard.apiServerEnv" -}}
{{- with .Values.apiServer.host }}
            - name: KUBERNETES_SERVICE_HOST
              value: {{ quote . }}
            - name: KUBERNETES_SERVICE_PORT
              value: {{ quote $.Values.apiServer.port }}
{{- end }}
{{- end }}

{{- define "pullguard.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}
