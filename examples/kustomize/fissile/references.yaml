# Tells kustomize which fields name other resources, so that it updates them when it renames those.
nameReference:
  - kind: Environment
    group: fission.io
    fieldSpecs:
      - {group: fission.io, kind: Package, path: spec/environment/name}
      - {group: fission.io, kind: Function, path: spec/environment/name}
  - kind: Package
    group: fission.io
    fieldSpecs:
      - {group: fission.io, kind: Function, path: spec/package/packageref/name}
  - kind: Function
    group: fission.io
    fieldSpecs:
      - {group: fission.io, kind: HTTPTrigger, path: spec/functionref/name}
      - {group: fission.io, kind: TimeTrigger, path: spec/functionref/name}
      - {group: fission.io, kind: MessageQueueTrigger, path: spec/functionref/name}
      - {group: fission.io, kind: KubernetesWatchTrigger, path: spec/functionref/name}
      - {group: fission.io, kind: Function, path: spec/invocation/onSuccess/function/name}
      - {group: fission.io, kind: Function, path: spec/invocation/onFailure/function/name}
      - {group: fission.io, kind: FunctionAlias, path: spec/functionName}
      - {group: fission.io, kind: CanaryConfig, path: spec/newfunction}
      - {group: fission.io, kind: CanaryConfig, path: spec/oldfunction}
  - kind: FunctionAlias
    group: fission.io
    fieldSpecs:
      - {group: fission.io, kind: HTTPTrigger, path: spec/functionref/alias}
      - {group: fission.io, kind: TimeTrigger, path: spec/functionref/alias}
      - {group: fission.io, kind: MessageQueueTrigger, path: spec/functionref/alias}
      - {group: fission.io, kind: KubernetesWatchTrigger, path: spec/functionref/alias}
      - {group: fission.io, kind: Function, path: spec/invocation/onSuccess/function/alias}
      - {group: fission.io, kind: Function, path: spec/invocation/onFailure/function/alias}
      - {group: fission.io, kind: Function, path: spec/tool/alias}
      - {group: fission.io, kind: CanaryConfig, path: spec/trigger}
  - kind: HTTPTrigger
    group: fission.io
    fieldSpecs:
      - {group: fission.io, kind: CanaryConfig, path: spec/trigger}
  - kind: RoutePolicy
    group: fissile.io
    fieldSpecs:
      - {group: fission.io, kind: HTTPTrigger, path: metadata/annotations/fissile.io\/policy}
  - kind: Secret
    version: v1
    fieldSpecs:
      - {group: fission.io, kind: Function, path: spec/secrets/name}
      - {group: fission.io, kind: Function, path: spec/env/valueFrom/secretKeyRef/name}
      - {group: fission.io, kind: Function, path: spec/envFrom/secretRef/name}
      - {group: fission.io, kind: Function, path: spec/podspec/volumes/secret/secretName}
      - {group: fission.io, kind: Function, path: spec/podspec/containers/env/valueFrom/secretKeyRef/name}
      - {group: fission.io, kind: Function, path: spec/podspec/containers/envFrom/secretRef/name}
      - {group: fission.io, kind: Function, path: spec/podspec/initContainers/env/valueFrom/secretKeyRef/name}
      - {group: fission.io, kind: Function, path: spec/podspec/initContainers/envFrom/secretRef/name}
      - {group: fission.io, kind: Function, path: spec/podspec/imagePullSecrets/name}
      - {group: fission.io, kind: Environment, path: spec/runtime/podspec/volumes/secret/secretName}
      - {group: fission.io, kind: Environment, path: spec/runtime/podspec/containers/env/valueFrom/secretKeyRef/name}
      - {group: fission.io, kind: Environment, path: spec/runtime/podspec/containers/envFrom/secretRef/name}
      - {group: fission.io, kind: Environment, path: spec/runtime/podspec/initContainers/env/valueFrom/secretKeyRef/name}
      - {group: fission.io, kind: Environment, path: spec/runtime/podspec/initContainers/envFrom/secretRef/name}
      - {group: fission.io, kind: Environment, path: spec/runtime/container/env/valueFrom/secretKeyRef/name}
      - {group: fission.io, kind: Environment, path: spec/runtime/container/envFrom/secretRef/name}
      - {group: fission.io, kind: Environment, path: spec/runtime/podspec/imagePullSecrets/name}
      - {group: fission.io, kind: Environment, path: spec/builder/podspec/volumes/secret/secretName}
      - {group: fission.io, kind: Environment, path: spec/builder/podspec/containers/env/valueFrom/secretKeyRef/name}
      - {group: fission.io, kind: Environment, path: spec/builder/podspec/containers/envFrom/secretRef/name}
      - {group: fission.io, kind: Environment, path: spec/builder/podspec/initContainers/env/valueFrom/secretKeyRef/name}
      - {group: fission.io, kind: Environment, path: spec/builder/podspec/initContainers/envFrom/secretRef/name}
      - {group: fission.io, kind: Environment, path: spec/builder/container/env/valueFrom/secretKeyRef/name}
      - {group: fission.io, kind: Environment, path: spec/builder/container/envFrom/secretRef/name}
      - {group: fission.io, kind: Environment, path: spec/builder/podspec/imagePullSecrets/name}
      - {group: fission.io, kind: Environment, path: spec/imagepullsecret}
      - {group: fission.io, kind: Package, path: spec/deployment/oci/imagePullSecrets/name}
      - {group: fission.io, kind: MessageQueueTrigger, path: spec/secret}
      - {group: fission.io, kind: HTTPTrigger, path: spec/ingressconfig/tls}
      - {group: fission.io, kind: HTTPTrigger, path: spec/routeConfig/tls}
  - kind: ConfigMap
    version: v1
    fieldSpecs:
      - {group: fission.io, kind: Function, path: spec/configmaps/name}
      - {group: fission.io, kind: Function, path: spec/env/valueFrom/configMapKeyRef/name}
      - {group: fission.io, kind: Function, path: spec/envFrom/configMapRef/name}
      - {group: fission.io, kind: Function, path: spec/podspec/volumes/configMap/name}
      - {group: fission.io, kind: Function, path: spec/podspec/containers/env/valueFrom/configMapKeyRef/name}
      - {group: fission.io, kind: Function, path: spec/podspec/containers/envFrom/configMapRef/name}
      - {group: fission.io, kind: Function, path: spec/podspec/initContainers/env/valueFrom/configMapKeyRef/name}
      - {group: fission.io, kind: Function, path: spec/podspec/initContainers/envFrom/configMapRef/name}
      - {group: fission.io, kind: Environment, path: spec/runtime/podspec/volumes/configMap/name}
      - {group: fission.io, kind: Environment, path: spec/runtime/podspec/containers/env/valueFrom/configMapKeyRef/name}
      - {group: fission.io, kind: Environment, path: spec/runtime/podspec/containers/envFrom/configMapRef/name}
      - {group: fission.io, kind: Environment, path: spec/runtime/podspec/initContainers/env/valueFrom/configMapKeyRef/name}
      - {group: fission.io, kind: Environment, path: spec/runtime/podspec/initContainers/envFrom/configMapRef/name}
      - {group: fission.io, kind: Environment, path: spec/runtime/container/env/valueFrom/configMapKeyRef/name}
      - {group: fission.io, kind: Environment, path: spec/runtime/container/envFrom/configMapRef/name}
      - {group: fission.io, kind: Environment, path: spec/builder/podspec/volumes/configMap/name}
      - {group: fission.io, kind: Environment, path: spec/builder/podspec/containers/env/valueFrom/configMapKeyRef/name}
      - {group: fission.io, kind: Environment, path: spec/builder/podspec/containers/envFrom/configMapRef/name}
      - {group: fission.io, kind: Environment, path: spec/builder/podspec/initContainers/env/valueFrom/configMapKeyRef/name}
      - {group: fission.io, kind: Environment, path: spec/builder/podspec/initContainers/envFrom/configMapRef/name}
      - {group: fission.io, kind: Environment, path: spec/builder/container/env/valueFrom/configMapKeyRef/name}
      - {group: fission.io, kind: Environment, path: spec/builder/container/envFrom/configMapRef/name}
