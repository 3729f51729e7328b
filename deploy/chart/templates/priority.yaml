{{- $name := printf "%s-services" (include "berth.name" .) }}
{{- $classes := list }}
{{- range include "berth.services" . | fromJsonArray }}
{{- $classes = append $classes (include "berth.settings" (list $ .) | fromJson).priorityClassName }}
{{- end }}
{{- if has $name $classes }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $name }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
description: Berth's own pods go first, but installing them displaces nobody.
value: 1000000000
preemptionPolicy: Never
{{- end }}
{{- $critical := or (has "system-cluster-critical" $classes) (has "system-node-critical" $classes) }}
{{- if and $critical (ne .Release.Namespace "kube-system") }}
---
# GKE admits pods of these classes only where a quota covers them. It is not meant to limit anything.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "berth.metadata" (list . "critical-pods") | nindent 2 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}
{{- end }}
