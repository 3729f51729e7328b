image:
  # No image is published. Build deploy/Dockerfile and push it to a registry of yours.
  repository: berth
  tag: ""  # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# An existing Kafka. The chart installs none.
kafka:
  bootstrap: kafka:9092
  # Where the brokers' pods run. The webhook never sees that namespace, so Berth never schedules them.
  # Default: the namespace in `bootstrap`, if that has the form service.namespace or service.namespace.svc.
  namespace: ""
  tls:
    enabled: false
    caSecret: ""      # a Secret with ca.crt; default: the system's authorities
    clientSecret: ""  # a Secret with tls.crt and tls.key, for mutual TLS
  sasl:
    # SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN. Each service signs in as its `kafkaUser` (default:
    # <release>-<service>), with the key `password` of its `kafkaSecret` (default: named as the user).
    mechanism: ""

# Berth's configuration file. It also decides which services run and what each may do in the cluster.
config:
  schedulerNames: [berth]
  admission:
    # This matches no namespace, so installing takes over no workload. "" means every namespace.
    processNamespaces: "^$"

# Of the source, the deciders and the sink, one replica works and the others stand by.
# Any key of `defaults` can be given for one service under `services`.
defaults:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}
  env: []

services:
  source: {}
  scheduler:
    resources:
      requests: {cpu: 500m, memory: 1Gi}
  autoscaler: {}
  evictor: {}
  sink: {}
  admission: {}
  console:
    replicas: 1
    priorityClassName: ""

admission:
  enabled: true
  # The webhook is never called for these, nor for the release's namespace or Kafka's.
  exemptNamespaces: [kube-system]
  certificate:
    # helm: made at install and kept over upgrades. cert-manager: issued and renewed by cert-manager.
    issuer: helm

console:
  enabled: true
  tokenSecret: ""  # a Secret with the key `token`; default: one made at install

# A PodMonitor and a PrometheusRule with alerts.yaml. They need the Prometheus operator.
monitoring:
  enabled: false
  labels: {}
