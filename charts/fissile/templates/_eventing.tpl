{{/* The values under `eventing`. An upgrade with --reuse-values has none, so the defaults are repeated here. */}}
{{- define "fissile.eventing.values" -}}
{{- $defaults := dict
  "replicas" 1
  "postgres" dict
  "persistence" (dict "enabled" true "size" "8Gi" "accessMode" "ReadWriteOnce")
  "resources" (dict "requests" (dict "cpu" "50m" "memory" "64Mi"))
  "securityContext" (dict "enabled" true "fsGroup" 65532 "fsGroupChangePolicy" "OnRootMismatch") -}}
{{ mergeOverwrite $defaults (.Values.eventing | default dict | deepCopy) | toYaml }}
{{- end }}

{{/*
"true" or nothing. Left unset, it is on in a new install and stays as it is in an upgrade, because a
new volume claim could leave the upgrade waiting for good.
*/}}
{{- define "fissile.eventing.enabled" -}}
{{- $values := .Values.eventing | default dict -}}
{{- if kindIs "bool" $values.enabled }}{{ ternary "true" "" $values.enabled }}
{{- else if or .Release.IsInstall ($values.postgres).existingSecret (lookup "apps/v1" "Deployment" .Release.Namespace "eventing") }}true
{{- end }}
{{- end }}

{{/* Where the SQLite database is: claim, emptyDir, or nothing if none is used. */}}
{{- define "fissile.eventing.volume" -}}
{{- with include "fissile.eventing.values" . | fromYaml }}
{{- if or (not .postgres.existingSecret) .postgres.moveFromSqlite }}{{ ternary "claim" "emptyDir" .persistence.enabled }}{{ end }}
{{- end }}
{{- end }}

{{- define "fissile.eventing.claim" -}}
{{ (include "fissile.eventing.values" . | fromYaml).persistence.existingClaim | default "fissile-events" }}
{{- end }}

{{- define "fissile.eventing.variables" -}}
{{- with (include "fissile.eventing.values" . | fromYaml).postgres.existingSecret -}}
- name: FISSILE_REQUIRE_POSTGRES
  value: "true"
- name: FISSILE_POSTGRES_URL
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: url}
- name: FISSILE_POSTGRES_CA
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: ca.crt, optional: true}
{{- end }}
{{- end }}

{{- define "fissile.eventing.notes" -}}
{{- $volume := include "fissile.eventing.volume" . }}
{{- if not (include "fissile.eventing.enabled" .) }}
Asynchronous calls, topics, watch triggers and durable timers are off. To turn them on, set eventing.enabled=true.
{{- else if ((.Values.eventing).postgres).moveFromSqlite }}
Once eventing is ready, its events are in PostgreSQL. Then set eventing.postgres.moveFromSqlite=false.
{{- else if eq $volume "emptyDir" }}
WARNING: eventing.persistence.enabled is false, so queued calls are lost whenever eventing's pod is replaced.
{{- else if $volume }}
Queued calls are kept in the claim {{ include "fissile.eventing.claim" . }}, which `helm uninstall` leaves in place.
If eventing stays Pending, give that claim a volume, or set eventing.postgres.existingSecret.
{{- end }}
{{- end }}
