{{- $kafka := .Values.kafka }}
{{- range $service := include "berth.services" . | fromJsonArray }}
{{- $name := printf "%s-%s" (include "berth.name" $) $service }}
{{- $own := deepCopy $.Values.defaults }}
{{- range $key, $value := get $.Values.services $service | default dict }}{{ $_ := set $own $key $value }}{{ end }}
{{- $kafkaUser := $own.kafkaUser | default $name }}
{{- $env := dict "BERTH_CONFIG" "/etc/berth/config/config.yaml" "BERTH_HEALTH_LISTEN" "0.0.0.0:9090" }}
{{- /* Each Secret is mounted at /etc/berth/<key>. */}}
{{- $secrets := dict }}
{{- if eq $service "admission" }}
  {{- $_ := set $secrets "tls" $name }}
  {{- $_ := set $env "BERTH_ADMISSION_LISTEN" "0.0.0.0:8443" }}
  {{- $_ := set $env "BERTH_ADMISSION_CERT_FILE" "/etc/berth/tls/tls.crt" }}
  {{- $_ := set $env "BERTH_ADMISSION_KEY_FILE" "/etc/berth/tls/tls.key" }}
{{- else }}
  {{- $_ := set $env "BERTH_KAFKA" (required "kafka.bootstrap must name a broker" $kafka.bootstrap) }}
  {{- if or $kafka.tls.enabled $kafka.tls.caSecret $kafka.tls.clientSecret }}
    {{- $_ := set $env "BERTH_KAFKA_TLS" "true" }}
  {{- end }}
  {{- with $kafka.tls.caSecret }}
    {{- $_ := set $secrets "kafka-ca" . }}
    {{- $_ := set $env "BERTH_KAFKA_CA_FILE" "/etc/berth/kafka-ca/ca.crt" }}
  {{- end }}
  {{- with $kafka.tls.clientSecret }}
    {{- $_ := set $secrets "kafka-client" . }}
    {{- $_ := set $env "BERTH_KAFKA_CERT_FILE" "/etc/berth/kafka-client/tls.crt" }}
    {{- $_ := set $env "BERTH_KAFKA_KEY_FILE" "/etc/berth/kafka-client/tls.key" }}
  {{- end }}
  {{- with $kafka.sasl.mechanism }}
    {{- $_ := set $secrets "kafka-user" ($own.kafkaSecret | default $kafkaUser) }}
    {{- $_ := set $env "BERTH_KAFKA_SASL_MECHANISM" . }}
    {{- $_ := set $env "BERTH_KAFKA_USERNAME" $kafkaUser }}
    {{- $_ := set $env "BERTH_KAFKA_PASSWORD_FILE" "/etc/berth/kafka-user/password" }}
  {{- end }}
{{- end }}
{{- if eq $service "console" }}
  {{- $_ := set $secrets "console" ($.Values.console.tokenSecret | default (printf "%s-token" $name)) }}
  {{- $_ := set $env "BERTH_CONSOLE_LISTEN" "0.0.0.0:8080" }}
  {{- $_ := set $env "BERTH_CONSOLE_TOKEN_FILE" "/etc/berth/console/token" }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" (list $ $service) | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels:
      {{- include "berth.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $service }}
  template:
    metadata:
      labels:
        {{- include "berth.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $service }}
      annotations:
        checksum/config: {{ toYaml $.Values.config | sha256sum | quote }}
        {{- with $own.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      schedulerName: default-scheduler
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ has $service (list "source" "sink" "admission") }}
      # A Service named berth-console would otherwise set variables that look like Berth's own.
      enableServiceLinks: false
      priorityClassName: {{ $own.priorityClassName | quote }}
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "berth.selector" $ | nindent 14 }}
              app.kubernetes.io/component: {{ $service }}
      containers:
        - name: {{ $service }}
          image: "{{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args: [run, {{ $service }}]
          env:
            {{- range $key, $value := $env }}
            - {name: {{ $key }}, value: {{ quote $value }}}
            {{- end }}
            {{- with $own.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: health, containerPort: 9090}
            {{- if eq $service "admission" }}
            - {name: webhook, containerPort: 8443}
            {{- else if eq $service "console" }}
            - {name: console, containerPort: 8080}
            {{- end }}
          # Patient, because a service answers between steps of its work, and a restart only adds to that work.
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 8
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $own.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/berth/config, readOnly: true}
            {{- range $key, $_ := $secrets }}
            - {name: {{ $key }}, mountPath: /etc/berth/{{ $key }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: {{ include "berth.name" $ }}-config}}
        {{- range $key, $secret := $secrets }}
        - {name: {{ $key }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
{{- if gt (int $own.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "berth.metadata" (list $ $service) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "berth.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $service }}
{{- end }}
{{- end }}
