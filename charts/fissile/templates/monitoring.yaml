{{- $job := print .Release.Namespace "/" .Release.Name }}
{{- $install := printf "job=%q" $job }}
{{- with .Values.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "fissile.monitoringMetadata" (list $ .namespace .additionalServiceMonitorLabels) }}
spec:
  namespaceSelector:
    matchNames: [{{ quote $.Release.Namespace }}]
  selector:
    matchLabels:
      app.kubernetes.io/instance: {{ quote $.Release.Name }}
    matchExpressions:
      {{- /* The Service `router` has no metrics port when it is public. */}}
      - {key: svc, operator: In, values: [executor, router-internal, buildermgr, storagesvc, eventing]}
  endpoints:
    - port: metrics
      relabelings:
        - {targetLabel: job, replacement: {{ quote $job }}}
        - {targetLabel: component, sourceLabels: [__meta_kubernetes_pod_label_svc]}
{{- end }}
{{- end }}

{{- with .Values.prometheusRule }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "fissile.monitoringMetadata" (list $ .namespace .labels) }}
spec:
  groups:
    - name: fissile
      rules:
        {{- range $.Files.Get "monitoring/alerts.yaml" | fromYamlArray }}
        - alert: {{ .alert }}
          expr: {{ replace "INSTALL" $install .expr | quote }}
          for: {{ .for }}
          labels: {severity: {{ .severity }}, install: {{ quote $job }}}
          annotations:
            summary: {{ quote .summary }}
            runbook: docs/operators/runbook.md#{{ lower .alert }}
        {{- end }}
{{- end }}
{{- end }}

{{- if ((.Values.grafana).dashboards).enable }}
{{- $source := dict "type" "prometheus" "uid" "${datasource}" }}
{{- $panels := list }}
{{- range $place, $panel := .Files.Get "monitoring/panels.yaml" | fromYamlArray }}
{{- $target := dict "refId" "A" "expr" (replace "INSTALL" $install .expr) "legendFormat" .legend }}
{{- $position := dict "w" 8 "h" 8 "x" (mod $place 3 | mul 8) "y" (div $place 3 | mul 8) }}
{{- $panels = append $panels (dict
  "id" (add1 $place) "type" "timeseries" "title" .title "datasource" $source "gridPos" $position
  "fieldConfig" (dict "defaults" (dict "unit" .unit)) "targets" (list $target)) }}
{{- end }}
{{- $variables := list
  (dict "name" "datasource" "type" "datasource" "query" "prometheus")
  (dict "name" "tenant" "label" "Tenants (regex)" "type" "textbox" "query" ".*") }}
---
apiVersion: v1
kind: ConfigMap
{{ include "fissile.monitoringMetadata" (list . .Values.grafana.namespace (dict "grafana_dashboard" "1")) }}
data:
  {{ .Release.Namespace }}-{{ .Release.Name }}.json: |
    {{- dict "title" (print "Fissile " $job) "uid" (sha256sum $job | trunc 12 | print "fissile-") "schemaVersion" 39
      "time" (dict "from" "now-3h" "to" "now") "templating" (dict "list" $variables) "panels" $panels
      | toPrettyJson | nindent 4 }}
{{- end }}
