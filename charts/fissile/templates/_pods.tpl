{{/* What the control plane's Deployments share. Each template takes (list $ component). */}}

{{/* The fewest replicas that the component may have. */}}
{{- define "fissile.minReplicas" -}}
{{- $values := include "fissile.componentValues" . | fromYaml -}}
{{- if ($values.autoscaling).enabled }}{{ dig "autoscaling" "minReplicas" 2 $values | int }}{{ else }}{{ int $values.replicas }}{{ end }}
{{- end }}

{{/* The fields of a pod's spec that say where it runs, and as whom. */}}
{{- define "fissile.podSettings" -}}
{{- $root := first . -}}
{{- $values := include "fissile.componentValues" . | fromYaml -}}
{{- $replicas := dict
  "matchLabelKeys" (list "pod-template-hash")
  "labelSelector" (dict "matchLabels" (include "fissile.selector" . | fromYaml)) -}}
{{- /* Zones are no spread constraint, since the scheduler would then spread nothing over nodes with no zone label. */ -}}
{{- $nodes := merge (dict "topologyKey" "kubernetes.io/hostname" "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway") $replicas -}}
{{- $zones := dict "weight" 100 "podAffinityTerm" (merge (dict "topologyKey" "topology.kubernetes.io/zone") $replicas) -}}
{{- $affinity := $values.affinity | default dict | deepCopy -}}
{{- if not (hasKey $affinity "podAntiAffinity") }}
{{- $_ := set $affinity "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" (list $zones)) }}
{{- end }}
{{- $security := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- if dig "securityContext" "enabled" true $values }}
{{- $security = omit ($values.securityContext | default dict) "enabled" | mergeOverwrite $security }}
{{- end }}
{{- if ($root.Values.podSecurity).assignedUser }}
{{- $security = omit $security "runAsUser" "runAsGroup" "fsGroup" }}
{{- end }}
{{- $fields := dict }}
{{- range $field, $value := dict
  "affinity" $affinity
  "imagePullSecrets" $root.Values.imagePullSecrets
  "nodeSelector" $values.nodeSelector
  "priorityClassName" ($values.priorityClassName | default $root.Values.priorityClassName)
  "securityContext" $security
  "tolerations" $values.tolerations
  "topologySpreadConstraints" (list $nodes) }}
{{- with $value }}{{ $_ := set $fields $field . }}{{ end }}
{{- end }}
{{- toYaml $fields }}
{{- end }}

{{/* Its PodDisruptionBudget. One replica gets none, and one that allows no eviction is refused: either would block a drain. */}}
{{- define "fissile.disruptionBudget" -}}
{{- $name := last . -}}
{{- $budget := (include "fissile.componentValues" . | fromYaml).podDisruptionBudget | default dict -}}
{{- $replicas := include "fissile.minReplicas" . | int -}}
{{- if and (dig "enabled" true $budget) (gt $replicas 1) }}
{{- $given := dict }}
{{- range $field, $value := pick $budget "minAvailable" "maxUnavailable" }}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $given $field $value }}{{ end }}
{{- end }}
{{- if gt (len $given) 1 }}
{{- fail (printf "%s.podDisruptionBudget: set minAvailable or maxUnavailable, not both" $name) }}
{{- end }}
{{- $given = $given | default (dict "maxUnavailable" 1) }}
{{- range $field, $value := $given }}
{{- $pods := toString $value | trimSuffix "%" | int }}
{{- /* Kubernetes rounds a percentage up. */}}
{{- if kindIs "string" $value }}{{ $pods = div (mul $pods $replicas | add 99) 100 }}{{ end }}
{{- if lt (eq $field "minAvailable" | ternary (sub $replicas $pods) $pods | int) 1 }}
{{- fail (printf "%s.podDisruptionBudget.%s: %v allows no eviction among %d replicas, so no node that holds one could be drained" $name $field $value $replicas) }}
{{- end }}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "fissile.metadata" . | nindent 2 }}
spec:
  {{- toYaml $given | nindent 2 }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "fissile.selector" . | nindent 6 }}
{{- end }}
{{- end }}

{{/* Takes the component's values instead. The fields that all of its containers have. */}}
{{- define "fissile.containerSettings" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- with .resources }}
resources:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
