{{- $values := .Values.storagesvc }}
{{- $storage := include "fissile.storage" . }}
{{- $selector := include "fissile.selector" (list . "storagesvc") }}
{{- if and (gt (int $values.replicas) 1) (ne $storage "s3") }}
{{- fail "storagesvc.replicas above 1 needs persistence.storageType=s3" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "fissile.metadata" (list . "storagesvc") | nindent 2 }}
    svc: storagesvc
spec:
  replicas: {{ int $values.replicas }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  strategy:
    {{- if $values.deploymentStrategy }}
    {{- toYaml $values.deploymentStrategy | nindent 4 }}
    {{- else if eq $storage "s3" }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- else }}
    {{- /* A new pod on another node could not mount the volume while the old one has it. */}}
    type: Recreate
    {{- end }}
  template:
    metadata:
      labels:
        {{- include "fissile.labels" . | nindent 8 }}
        svc: storagesvc
        application: fission-storage
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: fissile-storagesvc
      enableServiceLinks: false
      {{- include "fissile.podSettings" (list . "storagesvc") | nindent 6 }}
      containers:
        - name: storagesvc
          image: {{ include "fissile.image" (list . "storagesvc") | quote }}
          imagePullPolicy: {{ .Values.pullPolicy }}
          env:
            {{- range $variable, $value := include "fissile.settings.storagesvc" . | fromYaml }}
            {{- with $value }}
            - name: {{ $variable }}
              value: {{ replace "$" "$$" . | quote }}{{/* The kubelet would expand $(NAME). */}}
            {{- end }}
            {{- end }}
            {{- if .Values.internalAuth.enabled }}
            {{- include "fissile.internalAuthVariables" . | nindent 12 }}
            {{- end }}
            {{- if eq $storage "s3" }}
            {{- range $variable, $key := dict "ACCESS_KEY_ID" "accessKeyId" "SECRET_ACCESS_KEY" "secretAccessKey" }}
            - name: STORAGE_S3_{{ $variable }}
              valueFrom:
                secretKeyRef:
                  name: {{ $.Values.persistence.s3.existingSecret | default "fissile-s3" | quote }}
                  key: {{ $key }}
            {{- end }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: http, containerPort: 8000}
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
      {{- if eq $storage "s3" }}
          {{- /* Until every node has stopped sending it new connections. */}}
          lifecycle:
            preStop:
              sleep: {seconds: 5}
      {{- else }}
          volumeMounts:
            - {name: archives, mountPath: /fission}
      volumes:
        - name: archives
          {{- if eq $storage "claim" }}
          persistentVolumeClaim:
            claimName: {{ include "fissile.storageClaim" . | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fissile.metadata" (list . "storagesvc") | nindent 2 }}
    svc: storagesvc
    {{- if $values.cliUploads }}
    application: fission-storage
    {{- end }}
spec:
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: 8080}
    {{- /* Fission's CLI forwards to the last port, and needs its target as a number. */}}
    - {name: http, port: 80, targetPort: 8000}
{{- include "fissile.disruptionBudget" (list . "storagesvc") }}
