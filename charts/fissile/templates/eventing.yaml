{{- if include "fissile.eventing.enabled" . }}
{{- $values := include "fissile.eventing.values" . | fromYaml }}
{{- $volume := include "fissile.eventing.volume" . }}
{{- $postgres := $values.postgres }}
{{- if and $postgres.moveFromSqlite (or (not $postgres.existingSecret) (ne $volume "claim")) }}
{{- fail "eventing.postgres.moveFromSqlite needs eventing.postgres.existingSecret, and eventing.persistence.enabled" }}
{{- end }}
{{- if and $volume (gt (int $values.replicas) 1) }}
{{- fail "eventing.replicas above 1 needs eventing.postgres.existingSecret, and eventing.postgres.moveFromSqlite off" }}
{{- end }}
{{- $pod := lookup "apps/v1" "Deployment" .Release.Namespace "eventing" | dig "spec" "template" "spec" dict }}
{{- $runsOnSqlite := and $pod (not (toJson $pod | contains "FISSILE_POSTGRES_URL")) }}
{{- if and $runsOnSqlite $postgres.existingSecret (not (kindIs "bool" $postgres.moveFromSqlite)) }}
{{- fail "eventing runs on SQLite: set eventing.postgres.moveFromSqlite to true to take its events along, or to false to leave them" }}
{{- end }}
{{- if and (eq $volume "claim") (not $values.persistence.existingClaim) }}
{{ include "fissile.claim" (list . (include "fissile.eventing.claim" .) $values.persistence) }}
{{- end }}
{{- end }}
