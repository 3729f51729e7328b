{{- range .Values.config.schedulerNames }}
{{- if has . (list "default-scheduler" "*") }}
{{- fail (printf "config.schedulerNames: with %q Berth would have to schedule its own pods and Kafka's. Let the webhook hand it namespaces instead" .) }}
{{- end }}
{{- if eq . "yunikorn" }}
{{- range (lookup "apps/v1" "Deployment" "" "").items }}
{{- if and (eq .metadata.name "yunikorn-scheduler") .spec.replicas }}
{{- fail (printf "config.schedulerNames: YuniKorn still runs in the namespace %s, and with its name Berth would bind its pods and delete its placeholders. Stop YuniKorn first" .metadata.namespace) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.metadata" (list . "config") | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
