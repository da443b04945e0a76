# Helm values for the images that dev/images builds and dev/cluster loads.
image:
  registry: localhost/fissile
  tag: dev
pullPolicy: IfNotPresent
