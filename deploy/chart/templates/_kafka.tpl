{{/* Adds to .env and .volumes what the service .name, with the settings .own, needs to reach .kafka. */}}
{{- define "berth.kafka" }}
{{- $env := .env }}
{{- $tls := .kafka.tls }}
{{- $sasl := .kafka.sasl }}
{{- $keys := dict "ca" "ca.crt" "cert" "tls.crt" "key" "tls.key" "password" "password" "token" "token" }}
{{- $keys = mergeOverwrite $keys (.kafka.secretKeys | default dict) }}
{{- $user := .own.kafkaUser | default .name }}
{{- $userSecret := .own.kafkaSecret | default $user }}
{{- $clientSecret := $tls.clientSecret }}
{{- if $tls.clientSecretPerService }}
  {{- if $clientSecret }}{{ fail "kafka.tls: give clientSecret or clientSecretPerService, not both" }}{{ end }}
  {{- $clientSecret = $userSecret }}
{{- end }}
{{- $_ := set $env "BERTH_KAFKA" (required "kafka.bootstrap must name a broker" .kafka.bootstrap) }}
{{- if or $tls.enabled $tls.caSecret $clientSecret }}
  {{- $_ := set $env "BERTH_KAFKA_TLS" "true" }}
{{- end }}
{{- with $tls.caSecret }}
  {{- if and (eq . (toString $clientSecret)) (eq $keys.cert "user.crt") (eq $keys.ca "ca.crt") }}
    {{- fail "kafka.tls.caSecret: a KafkaUser's ca.crt is the clients' authority, not the brokers'. Name the Secret <cluster>-cluster-ca-cert" }}
  {{- end }}
  {{- $_ := set $.volumes "kafka-ca" (dict "secret" (dict "secretName" .)) }}
  {{- $_ := set $env "BERTH_KAFKA_CA_FILE" (print "/etc/berth/kafka-ca/" $keys.ca) }}
{{- end }}
{{- with $clientSecret }}
  {{- $_ := set $.volumes "kafka-client" (dict "secret" (dict "secretName" .)) }}
  {{- $_ := set $env "BERTH_KAFKA_CERT_FILE" (print "/etc/berth/kafka-client/" $keys.cert) }}
  {{- $_ := set $env "BERTH_KAFKA_KEY_FILE" (print "/etc/berth/kafka-client/" $keys.key) }}
{{- end }}
{{- $oauth := eq (upper ($sasl.mechanism | default "")) "OAUTHBEARER" }}
{{- if and (not $oauth) (or $sasl.tokenUrl $sasl.tokenAudience) }}
  {{- fail "kafka.sasl: tokenUrl and tokenAudience need the mechanism OAUTHBEARER" }}
{{- else if and $sasl.tokenUrl $sasl.tokenAudience }}
  {{- fail "kafka.sasl: give tokenUrl or tokenAudience, not both" }}
{{- else if and $sasl.tokenScope (not $sasl.tokenUrl) }}
  {{- fail "kafka.sasl: tokenScope needs tokenUrl" }}
{{- end }}
{{- if $sasl.mechanism }}
  {{- $_ := set $env "BERTH_KAFKA_SASL_MECHANISM" $sasl.mechanism }}
  {{- $source := dict "secret" (dict "secretName" $userSecret) }}
  {{- with $sasl.tokenAudience }}
    {{- $token := dict "serviceAccountToken" (dict "audience" . "path" $keys.token) }}
    {{- $source = dict "projected" (dict "sources" (list $token)) }}
  {{- end }}
  {{- $_ := set .volumes "kafka-user" $source }}
  {{- if and $oauth (not $sasl.tokenUrl) }}
    {{- $_ := set $env "BERTH_KAFKA_TOKEN_FILE" (print "/etc/berth/kafka-user/" $keys.token) }}
  {{- else }}
    {{- $_ := set $env "BERTH_KAFKA_USERNAME" $user }}
    {{- $_ := set $env "BERTH_KAFKA_PASSWORD_FILE" (print "/etc/berth/kafka-user/" $keys.password) }}
  {{- end }}
  {{- with $sasl.tokenUrl }}{{ $_ := set $env "BERTH_KAFKA_TOKEN_URL" . }}{{ end }}
  {{- with $sasl.tokenScope }}{{ $_ := set $env "BERTH_KAFKA_TOKEN_SCOPE" . }}{{ end }}
{{- end }}
{{- end }}
