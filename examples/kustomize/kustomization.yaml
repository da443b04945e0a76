# Renames every resource, and generates a Secret:  kubectl apply -n NAMESPACE -k examples/kustomize
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
components: [fissile]
resources: [pay.yaml]
namePrefix: staging-
secretGenerator:
  - name: payments
    literals: [api-key=CHANGE-ME]
