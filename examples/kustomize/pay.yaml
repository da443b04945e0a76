apiVersion: fission.io/v1
kind: Environment
metadata:
  name: python
spec:
  runtime:
    image: localhost/fissile/python-env:dev # built from examples/python
  version: 3
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: pay
spec:
  environment: {name: python}
  deployment:
    # In base64:
    #   import os
    #   def main(): return f"The key has {len(os.environ['API_KEY'])} characters"
    literal: aW1wb3J0IG9zCmRlZiBtYWluKCk6IHJldHVybiBmIlRoZSBrZXkgaGFzIHtsZW4ob3MuZW52aXJvblsnQVBJX0tFWSddKX0gY2hhcmFjdGVycyIK
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: pay
spec:
  environment: {name: python}
  package:
    packageref: {name: pay}
  env:
    - name: API_KEY
      valueFrom: {secretKeyRef: {name: payments, key: api-key}}
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: pay
spec:
  relativeurl: /staging/pay
  methods: [GET]
  functionref: {name: pay}
