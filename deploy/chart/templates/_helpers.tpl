{{- define "berth.name" -}}
{{- contains "berth" .Release.Name | ternary .Release.Name (printf "%s-berth" .Release.Name) | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "berth.labels" -}}
{{ include "berth.selector" . }}
app.kubernetes.io/part-of: berth
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Takes the root context and a name's suffix. */}}
{{- define "berth.metadata" -}}
{{- $root := first . -}}
name: {{ include "berth.name" $root }}-{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "berth.labels" $root | nindent 2 }}
{{- end -}}

{{/* The services that the values call for, as a JSON list. */}}
{{- define "berth.services" -}}
{{- $config := .Values.config -}}
{{- $names := list "source" "scheduler" "sink" -}}
{{- if or $config.nodeGroups ($config.autoscaler).clusterApi }}{{ $names = append $names "autoscaler" }}{{ end -}}
{{- if kindIs "map" $config.eviction }}{{ $names = append $names "evictor" }}{{ end -}}
{{- if .Values.admission.enabled }}{{ $names = append $names "admission" }}{{ end -}}
{{- if .Values.console.enabled }}{{ $names = append $names "console" }}{{ end -}}
{{- toJson $names -}}
{{- end -}}

{{/* Takes the root context and a service. Gives `defaults` with that service's own keys, as JSON. */}}
{{- define "berth.settings" -}}
{{- $root := first . -}}
{{- $own := dict "priorityClassName" (printf "%s-services" (include "berth.name" $root)) -}}
{{- range list $root.Values.defaults (get $root.Values.services (last .)) -}}
{{- range $key, $value := . | default dict }}{{ $_ := set $own $key $value }}{{ end -}}
{{- end -}}
{{- toJson $own -}}
{{- end -}}

{{- define "berth.kafkaNamespace" -}}
{{- $host := .Values.kafka.bootstrap | splitList "," | first | splitList ":" | first -}}
{{- if .Values.kafka.namespace -}}
{{- .Values.kafka.namespace -}}
{{- else if regexMatch "^[^.]+\\.[^.]+$|\\.svc(\\.|$)" $host -}}
{{- regexReplaceAll "\\.svc(\\..*)?$" $host "" | splitList "." | last -}}
{{- end -}}
{{- end -}}
