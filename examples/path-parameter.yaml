# A variable in the path: /items/tea answers "You asked for tea".
# kubectl apply -n NAMESPACE -f hello.yaml -f path-parameter.yaml
apiVersion: fission.io/v1
kind: Package
metadata:
  name: item
spec:
  environment: {name: python}
  deployment:
    # In base64:
    #   def main(request): return "You asked for " + request.headers["X-Fission-Params-Id"]
    literal: ZGVmIG1haW4ocmVxdWVzdCk6IHJldHVybiAiWW91IGFza2VkIGZvciAiICsgcmVxdWVzdC5oZWFkZXJzWyJYLUZpc3Npb24tUGFyYW1zLUlkIl0K
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: item
spec:
  environment: {name: python}
  package:
    packageref: {name: item}
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: item
spec:
  relativeurl: /items/{id}
  methods: [GET]
  functionref: {name: item}
