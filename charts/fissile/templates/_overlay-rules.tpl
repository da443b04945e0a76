{{/*
What a tenant's overlay may not ask for: in each list of the policy's variables, a field and the
condition on `x.it` that refuses it. crates/workload/src/safety.rs has the same rules.
*/}}
{{- define "fissile.overlayRules" -}}
pods:
  {{- range list "hostNetwork" "hostPID" "hostIPC" "shareProcessNamespace" "automountServiceAccountToken" }}
  {{ . }}: x.it.?{{ . }}.orValue(false) == true
  {{- end }}
  {{- range list "serviceAccountName" "serviceAccount" "ephemeralContainers" }}
  {{ . }}: isSet(x.it.?{{ . }})
  {{- end }}
  priorityClassName: x.it.?priorityClassName.orValue('') in ['system-node-critical', 'system-cluster-critical']
podsAndContainers:
  securityContext.windowsOptions.hostProcess: x.it.?securityContext.?windowsOptions.?hostProcess.orValue(false) == true
  {{- range list "seccompProfile" "appArmorProfile" }}
  securityContext.{{ . }}.type: x.it.?securityContext.?{{ . }}.?type.orValue('') == 'Unconfined'
  {{- end }}
  {{- range list "user" "role" }}
  securityContext.seLinuxOptions.{{ . }}: >-
    !(x.it.?securityContext.?seLinuxOptions.?{{ . }}.orValue('') in [dyn(null), dyn('')])
  {{- end }}
  securityContext.seLinuxOptions.type: >-
    isSet(x.it.?securityContext.?seLinuxOptions.?type) && !(x.it.securityContext.seLinuxOptions.type
    in ['', 'container_t', 'container_init_t', 'container_kvm_t', 'container_engine_t'])
volumes:
  name: x.it.?name.orValue('') == 'fissile-token'
  {{- range list "hostPath" "gitRepo" }}
  {{ . }}: isSet(x.it.?{{ . }})
  {{- end }}
  {{- range list "serviceAccountToken" "podCertificate" }}
  projected.sources.{{ . }}: items(x.it.?projected.?sources).exists(source, isSet(source.?{{ . }}))
  {{- end }}
containers:
  {{- range list "privileged" "allowPrivilegeEscalation" }}
  securityContext.{{ . }}: x.it.?securityContext.?{{ . }}.orValue(false) == true
  {{- end }}
  securityContext.procMount: x.it.?securityContext.?procMount.orValue('') == 'Unmasked'
  securityContext.capabilities.add: items(x.it.?securityContext.?capabilities.?add).exists(name, name != 'NET_BIND_SERVICE')
  ports.hostPort: items(x.it.?ports).exists(port, isSet(port.?hostPort) && port.hostPort != 0)
  volumeMounts of fissile-token: items(x.it.?volumeMounts).exists(mount, mount.?name.orValue('') == 'fissile-token')
  {{- range list "livenessProbe" "readinessProbe" "startupProbe" "lifecycle.postStart" "lifecycle.preStop" }}
  {{ . }} with a host: >-
    ['httpGet', 'tcpSocket'].exists(action, !(x.it.?{{ replace "." ".?" . }}[?action].?host.orValue('') in [dyn(null), dyn('')]))
  {{- end }}
{{- end }}
