{{- if .Values.admission.enabled }}
{{- $name := printf "%s-admission" (include "berth.name" .) }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $issuer := .Values.admission.certificate.issuer }}
{{- $authority := "" }}
{{- if eq $issuer "helm" }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $data }}
{{- $ca := genCA (printf "%s-ca" $name) 3650 }}
{{- $signed := genSignedCert $name nil (list $host) 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $signed.Cert) "tls.key" (b64enc $signed.Key) }}
{{- end }}
{{- $authority = get $data "ca.crt" }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "berth.metadata" (list . "admission") | nindent 2 }}
type: kubernetes.io/tls
data: {{ toJson $data }}
{{- else if eq $issuer "cert-manager" }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "berth.metadata" (list . "admission") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "berth.metadata" (list . "admission") | nindent 2 }}
spec:
  secretName: {{ $name }}
  dnsNames: [{{ $host }}]
  issuerRef: {name: {{ $name }}}
{{- else }}
{{- fail (printf "admission.certificate.issuer is helm or cert-manager, not %q" $issuer) }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" (list . "admission") | nindent 2 }}
spec:
  selector:
    {{- include "berth.selector" . | nindent 4 }}
    app.kubernetes.io/component: admission
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
  {{- if eq $issuer "cert-manager" }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  - name: {{ $host }}
    admissionReviewVersions: [v1]
    sideEffects: None
    # While the webhook is down, pods are admitted unchanged and go to the scheduler that they name.
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}, path: /mutate}
      {{- with $authority }}
      caBundle: {{ . }}
      {{- end }}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ list .Release.Namespace (include "berth.kafkaNamespace" .) | concat .Values.admission.exemptNamespaces | compact | uniq | toJson }}
    {{- if not (has "yunikorn" (.Values.config.schedulerNames | default list)) }}
    # The webhook would leave these alone anyway. This way they do not even wait for it.
    matchConditions:
      - name: not-yunikorns
        expression: "!has(object.spec.schedulerName) || object.spec.schedulerName != 'yunikorn'"
    {{- end }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [deployments, replicasets, statefulsets, daemonsets]
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
{{- end }}
