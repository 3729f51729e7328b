{{- if .Values.console.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" (list . "console") | nindent 2 }}
spec:
  selector:
    {{- include "berth.selector" . | nindent 4 }}
    app.kubernetes.io/component: console
  ports:
    - {name: console, port: 8080, targetPort: console}
{{- if not .Values.console.tokenSecret }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (printf "%s-console-token" (include "berth.name" .)) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "berth.metadata" (list . "console-token") | nindent 2 }}
data:
  token: {{ ($kept.data).token | default (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
{{- end }}
