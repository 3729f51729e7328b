{{- range .Values.config.schedulerNames }}
{{- if has . (list "default-scheduler" "*") }}
{{- fail (printf "config.schedulerNames: with %q Berth would have to schedule its own pods and Kafka's. Let the webhook hand it namespaces instead" .) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.metadata" (list . "config") | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
