# One call in ten to /greeting goes to a second function.
# kubectl apply -n NAMESPACE -f hello.yaml -f weights.yaml
apiVersion: fission.io/v1
kind: Package
metadata:
  name: howdy
spec:
  environment: {name: python}
  deployment:
    # In base64:
    #   def main(): return "Howdy!"
    literal: ZGVmIG1haW4oKTogcmV0dXJuICJIb3dkeSEiCg==
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: howdy
spec:
  environment: {name: python}
  package:
    packageref: {name: howdy}
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: greeting
spec:
  relativeurl: /greeting
  methods: [GET]
  functionref:
    type: function-weights
    functionweights: {hello: 90, howdy: 10}
