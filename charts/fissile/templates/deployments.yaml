{{- range $name := include "fissile.components" . | splitList " " }}
{{- $values := include "fissile.componentValues" (list $ $name) | fromYaml }}
{{- $events := eq $name "eventing" | ternary (include "fissile.eventing.volume" $) "" }}
{{- $certificates := ($values.tls).secrets }}
{{- $selector := include "fissile.selector" (list $ $name) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "fissile.metadata" (list $ $name) | nindent 2 }}
    svc: {{ $name }}
spec:
  {{- if not ($values.autoscaling).enabled }}
  replicas: {{ int $values.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  strategy:
    {{- if $events }}
    {{- /* Only one process may have the SQLite database open. */}}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  template:
    metadata:
      labels:
        {{- include "fissile.labels" $ | nindent 8 }}
        svc: {{ $name }}
        {{- if eq $name "router" }}
        application: fission-router
        {{- end }}
      {{- with $.Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: fissile-{{ $name }}
      enableServiceLinks: false
      {{- if eq $name "router" }}
      terminationGracePeriodSeconds: {{ add (dig "lingerSeconds" 5 $values) $values.drainSeconds 5 }}
      {{- else if eq $name "eventing" }}
      terminationGracePeriodSeconds: 45
      {{- end }}
      {{- include "fissile.podSettings" (list $ $name) | nindent 6 }}
      {{- if and $events $values.postgres.moveFromSqlite }}
      initContainers:
        - name: move-to-postgres
          image: {{ include "fissile.image" (list $ $name) | quote }}
          imagePullPolicy: {{ $.Values.pullPolicy }}
          args: [--pod-name=move, move-to-postgres]
          env:
            {{- include "fissile.eventing.variables" $ | nindent 12 }}
          {{- include "fissile.containerSettings" $values | nindent 10 }}
          volumeMounts:
            - {name: events, mountPath: /events}
      {{- end }}
      containers:
        - name: {{ $name }}
          image: {{ include "fissile.image" (list $ $name) | quote }}
          imagePullPolicy: {{ $.Values.pullPolicy }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            {{- range $template := list "fissile.settings" (print "fissile.settings." $name) }}
            {{- range $variable, $value := include $template $ | fromYaml }}
            {{- with $value }}
            - name: {{ $variable }}
              value: {{ replace "$" "$$" . | quote }}{{/* The kubelet would expand $(NAME). */}}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- if eq $name "eventing" }}
            {{- include "fissile.eventing.variables" $ | nindent 12 }}
            {{- end }}
            {{- if eq $name "executor" }}
            - name: FISSILE_SIGNING_KEY
              valueFrom:
                secretKeyRef:
                  name: {{ include "fissile.signingKeySecret" $ | quote }}
                  key: key
            {{- end }}
            {{- if and (eq $name "router") $.Values.internalAuth.enabled }}
            {{- include "fissile.internalAuthVariables" $ | nindent 12 }}
            {{- end }}
            {{- if and (eq $name "router") $.Values.authentication.enabled }}
            {{- range $variable, $key := dict "AUTH_USERNAME" "username" "AUTH_PASSWORD" "password" "JWT_SIGNING_KEY" "jwtSigningKey" }}
            - name: {{ $variable }}
              valueFrom:
                secretKeyRef: {name: {{ $.Values.authentication.existingSecret | default "router" | quote }}, key: {{ $key }}}
            {{- end }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 9090}
            - {name: metrics, containerPort: 8080}
            {{- if eq $name "router" }}
            - {name: tenant-api, containerPort: 8891}
            - {name: internal, containerPort: 8889}
            {{- if ($.Values.mcp).enabled }}
            - {name: mcp, containerPort: 8890}
            {{- end }}
            {{- if $certificates }}
            - {name: https, containerPort: 8443}
            {{- end }}
            - {name: http, containerPort: 8888}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          {{- include "fissile.containerSettings" $values | nindent 10 }}
          volumeMounts:
            - {name: peer-token, mountPath: /var/run/secrets/fissile, readOnly: true}
            {{- range $index, $secret := $certificates }}
            - {name: tls-{{ $index }}, mountPath: /tls/{{ $secret }}, readOnly: true}
            {{- end }}
            {{- if $events }}
            - {name: events, mountPath: /events}
            {{- end }}
      volumes:
        {{- if eq $events "claim" }}
        - name: events
          persistentVolumeClaim: {claimName: {{ include "fissile.eventing.claim" $ | quote }}}
        {{- else if $events }}
        - {name: events, emptyDir: {}}
        {{- end }}
        {{- /* Optional, since the router must run to answer the challenge that gets a first certificate. */}}
        {{- range $index, $secret := $certificates }}
        - name: tls-{{ $index }}
          secret: {secretName: {{ quote $secret }}, optional: true}
        {{- end }}
        - name: peer-token
          projected:
            sources:
              - serviceAccountToken: {audience: fissile, path: token, expirationSeconds: 3600}
{{- include "fissile.disruptionBudget" (list $ $name) }}
{{- end }}
