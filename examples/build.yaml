# A function that is built from source, served at /squares:  kubectl apply -n NAMESPACE -f examples/build.yaml
# Wait for the build:  kubectl wait -n NAMESPACE --for=condition=Ready package/squares
apiVersion: fission.io/v1
kind: Environment
metadata:
  name: python-built
spec:
  version: 3
  poolsize: 0
  runtime:
    image: localhost/fissile/python-env:dev
  builder:
    image: localhost/fissile/python-env:dev # any image can build
    command: python3 source # a source that is no zip is the file `source`
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: squares
spec:
  environment: {name: python-built}
  source:
    # In base64:
    #   import os
    #   squares = [n * n for n in range(10)]
    #   with open(os.environ["DEPLOY_PKG"], "w") as code:
    #       code.write(f"def main(): return {squares}")
    #   print("computed", len(squares), "squares")
    literal: aW1wb3J0IG9zCnNxdWFyZXMgPSBbbiAqIG4gZm9yIG4gaW4gcmFuZ2UoMTApXQp3aXRoIG9wZW4ob3MuZW52aXJvblsiREVQTE9ZX1BLRyJdLCAidyIpIGFzIGNvZGU6CiAgICBjb2RlLndyaXRlKGYiZGVmIG1haW4oKTogcmV0dXJuIHtzcXVhcmVzfSIpCnByaW50KCJjb21wdXRlZCIsIGxlbihzcXVhcmVzKSwgInNxdWFyZXMiKQo=
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: squares
spec:
  environment: {name: python-built}
  package:
    packageref: {name: squares}
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: squares
spec:
  relativeurl: /squares
  methods: [GET]
  functionref: {name: squares}
