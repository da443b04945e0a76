{{- range $name := include "fissile.components" . | splitList " " }}
{{- $values := get $.Values $name }}
{{- $selector := include "fissile.selector" (list $ $name) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "fissile.metadata" (list $ $name) | nindent 2 }}
    svc: {{ $name }}
spec:
  replicas: {{ int $values.replicas }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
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
      terminationGracePeriodSeconds: {{ add $values.drainSeconds 10 }}
      {{- end }}
      {{- range $field, $value := pick $values "nodeSelector" "tolerations" "affinity" | merge (pick $.Values "imagePullSecrets") }}
      {{- with $value }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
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
            {{- if eq $name "executor" }}
            - name: FISSILE_SIGNING_KEY
              valueFrom:
                secretKeyRef:
                  name: {{ include "fissile.signingKeySecret" $ | quote }}
                  key: key
            {{- end }}
            {{- if and (eq $name "router") $.Values.internalAuth.enabled }}
            - name: FISSION_INTERNAL_AUTH_SECRET
              valueFrom:
                secretKeyRef: {name: fission-internal-auth, key: secret}
            - name: FISSION_INTERNAL_AUTH_SECRET_OLD
              valueFrom:
                secretKeyRef: {name: fission-internal-auth, key: oldSecret, optional: true}
            {{- end }}
            {{- if and (eq $name "router") $.Values.authentication.enabled }}
            {{- range $variable, $key := dict "AUTH_USERNAME" "username" "AUTH_PASSWORD" "password" "JWT_SIGNING_KEY" "jwtSigningKey" }}
            - name: {{ $variable }}
              valueFrom:
                secretKeyRef: {name: router, key: {{ $key }}}
            {{- end }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 9090}
            - {name: metrics, containerPort: 8080}
            {{- if eq $name "router" }}
            - {name: internal, containerPort: 8889}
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
          {{- with $values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: peer-token, mountPath: /var/run/secrets/fissile, readOnly: true}
      volumes:
        - name: peer-token
          projected:
            sources:
              - serviceAccountToken: {audience: fissile, path: token, expirationSeconds: 3600}
{{- if gt (int $values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "fissile.metadata" (list $ $name) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
{{- end }}
{{- end }}
