# A Python function, served at /hello:  kubectl apply -n NAMESPACE -f hello.yaml
# A second tenant needs another relativeurl, unless tenants have hosts of their own.
apiVersion: fission.io/v1
kind: Environment
metadata:
  name: python
spec:
  version: 3
  poolsize: 1
  runtime:
    image: localhost/fissile/python-env:dev # built from examples/python
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: hello
spec:
  environment: {name: python}
  deployment:
    # In base64:
    #   def main(request):
    #       name = request.query.get("name", "world")
    #       tenant = request.headers["X-Fission-Function-Namespace"]
    #       return f"Hello, {name}, from {tenant}!\n"
    literal: ZGVmIG1haW4ocmVxdWVzdCk6CiAgICBuYW1lID0gcmVxdWVzdC5xdWVyeS5nZXQoIm5hbWUiLCAid29ybGQiKQogICAgdGVuYW50ID0gcmVxdWVzdC5oZWFkZXJzWyJYLUZpc3Npb24tRnVuY3Rpb24tTmFtZXNwYWNlIl0KICAgIHJldHVybiBmIkhlbGxvLCB7bmFtZX0sIGZyb20ge3RlbmFudH0hXG4iCg==
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: hello
spec:
  environment: {name: python}
  package:
    packageref: {name: hello}
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: hello
spec:
  relativeurl: /hello
  methods: [GET]
  functionref: {name: hello}
