{{- define "gpuscale.labels" -}}
app.kubernetes.io/name: gpuscale
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gpuscale.metadata" -}}
name: {{ .Release.Name | quote }}
labels:
  {{- include "gpuscale.labels" . | nindent 2 }}
{{- end }}
