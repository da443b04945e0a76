{{/* Where archives are kept: s3, claim or emptyDir. */}}
{{- define "fissile.storage" -}}
{{- with .Values.persistence }}
{{- if not .enabled }}emptyDir{{ else if eq .storageType "s3" }}s3{{ else }}claim{{ end }}
{{- end }}
{{- end }}

{{- define "fissile.storageClaim" -}}
{{ .Values.persistence.existingClaim | default "fission-storage-pvc" }}
{{- end }}

{{/* "true" or "false". The pruner is safe only if it sees the Packages of every namespace. */}}
{{- define "fissile.prunes" -}}
{{- $pruner := .Values.storagesvc.archivePruner -}}
{{ and $pruner.enabled (or (eq .Values.watchScope "cluster") $pruner.allowClusterWideList) | empty | not }}
{{- end }}

{{/* Not the other components' settings, since a change to these interrupts downloads. */}}
{{- define "fissile.settings.storagesvc" -}}
FISSILE_INSTANCE: {{ .Release.Name | quote }}
FISSILE_INTERNAL_AUTH: {{ .Values.internalAuth.enabled | quote }}
FISSILE_LOG: {{ .Values.logLevel | quote }}
FISSILE_MAX_ARCHIVE_BYTES: {{ include "fissile.text" .Values.storagesvc.maxArchiveBytes | quote }}
FISSILE_MAX_UNOWNED_BYTES: {{ dig "maxUnownedBytes" 4294967296 .Values.storagesvc | int64 | quote }}
FISSILE_PRUNE_GRACE: {{ include "fissile.text" .Values.storagesvc.archivePruner.gracePeriod | quote }}
FISSILE_TENANT_SELECTOR: {{ .Values.tenantSelector | quote }}
FISSILE_TRUST_LOOPBACK: {{ dig "trustLoopback" true .Values.storagesvc | quote }}
FISSION_BUILDER_NAMESPACE: {{ include "fissile.names" (list .Values.builderNamespace) | quote }}
FISSION_FUNCTION_NAMESPACE: {{ include "fissile.names" (list .Values.functionNamespace) | quote }}
POD_NAMESPACE: {{ .Release.Namespace | quote }}
PRUNE_ENABLED: {{ include "fissile.prunes" . | quote }}
PRUNE_INTERVAL: {{ include "fissile.text" .Values.storagesvc.archivePruner.interval | quote }}
{{- if eq (include "fissile.storage" .) "s3" }}
{{- $s3 := .Values.persistence.s3 }}
FISSILE_STORAGE_TYPE: s3
STORAGE_S3_BUCKET_NAME: {{ required "persistence.s3.bucketName is required" $s3.bucketName | quote }}
STORAGE_S3_ENDPOINT: {{ $s3.endPoint | quote }}
STORAGE_S3_REGION: {{ $s3.region | quote }}
STORAGE_S3_SUB_DIR: {{ $s3.subDir | quote }}
{{ include "fissile.outboundSettings" . }}
{{- end }}
{{- end }}

{{- define "fissile.storageNotes" -}}
{{- $storage := include "fissile.storage" . }}
{{- $claim := include "fissile.storageClaim" . }}
{{- if eq $storage "emptyDir" }}
WARNING: persistence.enabled is false, so archives are lost whenever storagesvc's pod is replaced.
{{- else if eq $storage "claim" }}
Archives are kept in the claim {{ $claim }}, which `helm uninstall` leaves in place.
If storagesvc stays Pending, the cluster has no default StorageClass and no free PersistentVolume:

  kubectl describe pvc {{ $claim }} --namespace {{ .Release.Namespace }}

Add either, or set persistence.existingClaim, or set persistence.storageType=s3.
{{- end }}
{{- if and .Values.storagesvc.archivePruner.enabled (eq (include "fissile.prunes" .) "false") }}
Unused archives are not pruned. To allow it, set storagesvc.archivePruner.allowClusterWideList.
{{- end }}
{{- end }}

{{/* Takes (list $ name persistence). A claim that somebody else made, such as Fission, is used as it is. */}}
{{- define "fissile.claim" -}}
{{- $root := first . -}}
{{- $name := index . 1 -}}
{{- $values := last . -}}
{{- if include "fissile.isMissingOrOurs" (list $root (lookup "v1" "PersistentVolumeClaim" $root.Release.Namespace $name)) -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "fissile.metadata" (list $root $name) | nindent 2 }}
  annotations:
    {{- include "fissile.keep" $root | nindent 4 }}
spec:
  accessModes: [{{ $values.accessMode }}]
  resources:
    requests:
      storage: {{ include "fissile.text" $values.size | quote }}
  {{- with $values.storageClass }}
  storageClassName: {{ eq . "-" | ternary "" . | quote }}
  {{- end }}
{{- end }}
{{- end }}
