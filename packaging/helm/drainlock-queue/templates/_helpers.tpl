{{- define "drainlock.selector" -}}
app.kubernetes.io/name: drainlock-queue
{{- end }}

{{- define "drainlock.labels" -}}
{{ include "drainlock.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The name is fixed because the Lease's is: a second release in one namespace would never lead. */}}
{{- define "drainlock.metadata" -}}
name: drainlock-queue
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "drainlock.labels" . | nindent 2 }}
{{- end }}

{{/* For what lies outside the release's namespace. */}}
{{- define "drainlock.sharedName" -}}
drainlock-queue-{{ .Release.Namespace }}
{{- end }}

{{- define "drainlock.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: drainlock-queue
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
