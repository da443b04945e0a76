{{- range $service := include "fissile.components" . | splitList " " | concat (list "router-internal") }}
{{- $type := eq $service "router" | ternary ($.Values.routerServiceType | default $.Values.router.serviceType) "" | default "ClusterIP" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fissile.metadata" (list $ $service) | nindent 2 }}
    svc: {{ $service }}
    {{- if eq $service "router" }}
    application: fission-router
  {{- with $.Values.router.svcAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
    {{- end }}
spec:
  type: {{ $type }}
  selector:
    {{- include "fissile.selector" (list $ (trimSuffix "-internal" $service)) | nindent 4 }}
  ports:
    {{- if eq $type "ClusterIP" }}
    - {name: grpc, port: 9090, targetPort: 9090}
    - {name: metrics, port: 8080, targetPort: 8080}
    {{- end }}
    {{- /* Fission's CLI forwards to the last port, and needs its target as a number. */}}
    {{- if eq $service "router" }}
    {{- if ($.Values.router.tls).secrets }}
    - {name: https, port: 443, targetPort: 8443}
    {{- end }}
    - {name: http, port: 80, targetPort: 8888}
    {{- else if eq $service "router-internal" }}
    - {name: http, port: 8889, targetPort: 8889}
    {{- end }}
{{- end }}
{{- if (.Values.mcp).enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fissile.metadata" (list . "mcp") | nindent 2 }}
    svc: mcp
spec:
  selector:
    {{- include "fissile.selector" (list . "router") | nindent 4 }}
  ports:
    - {name: http, port: 8890, targetPort: 8890}
{{- end }}
