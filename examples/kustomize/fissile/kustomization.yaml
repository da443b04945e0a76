# Copy this folder, and list it under `components` in your kustomization.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configurations: [references.yaml]
