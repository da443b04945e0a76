# A function that gets a key of a Secret as a variable, served at /pay.
# kubectl apply -n NAMESPACE -f hello.yaml -f secret.yaml
apiVersion: v1
kind: Secret
metadata:
  name: payments
stringData:
  api-key: CHANGE-ME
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
  relativeurl: /pay
  methods: [GET]
  functionref: {name: pay}
