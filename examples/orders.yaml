# An order at /orders starts a background job:  kubectl apply -n NAMESPACE -f orders.yaml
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
  name: orders
spec:
  environment: {name: python}
  deployment:
    # In base64:
    #   import json
    #   import os
    #   import urllib.request
    #
    #   def main(request):
    #       job = urllib.request.Request(
    #           os.environ["FISSILE_URL"] + "/functions/ship",
    #           data=request.body,
    #           headers={"Content-Type": "application/json", "X-Fission-Invoke-Mode": "async"},
    #       )
    #       with urllib.request.urlopen(job, timeout=10) as answer:
    #           return {"job": json.load(answer)["invocationId"]}, 202
    #
    #   def ship(request):
    #       try:
    #           order = request.json()
    #           return f"Shipped {order['count']} x {order['item']}\n"
    #       except (ValueError, KeyError, TypeError):
    #           return "An order is JSON with an item and a count.\n", 400
    literal: aW1wb3J0IGpzb24KaW1wb3J0IG9zCmltcG9ydCB1cmxsaWIucmVxdWVzdAoKZGVmIG1haW4ocmVxdWVzdCk6CiAgICBqb2IgPSB1cmxsaWIucmVxdWVzdC5SZXF1ZXN0KAogICAgICAgIG9zLmVudmlyb25bIkZJU1NJTEVfVVJMIl0gKyAiL2Z1bmN0aW9ucy9zaGlwIiwKICAgICAgICBkYXRhPXJlcXVlc3QuYm9keSwKICAgICAgICBoZWFkZXJzPXsiQ29udGVudC1UeXBlIjogImFwcGxpY2F0aW9uL2pzb24iLCAiWC1GaXNzaW9uLUludm9rZS1Nb2RlIjogImFzeW5jIn0sCiAgICApCiAgICB3aXRoIHVybGxpYi5yZXF1ZXN0LnVybG9wZW4oam9iLCB0aW1lb3V0PTEwKSBhcyBhbnN3ZXI6CiAgICAgICAgcmV0dXJuIHsiam9iIjoganNvbi5sb2FkKGFuc3dlcilbImludm9jYXRpb25JZCJdfSwgMjAyCgpkZWYgc2hpcChyZXF1ZXN0KToKICAgIHRyeToKICAgICAgICBvcmRlciA9IHJlcXVlc3QuanNvbigpCiAgICAgICAgcmV0dXJuIGYiU2hpcHBlZCB7b3JkZXJbJ2NvdW50J119IHgge29yZGVyWydpdGVtJ119XG4iCiAgICBleGNlcHQgKFZhbHVlRXJyb3IsIEtleUVycm9yLCBUeXBlRXJyb3IpOgogICAgICAgIHJldHVybiAiQW4gb3JkZXIgaXMgSlNPTiB3aXRoIGFuIGl0ZW0gYW5kIGEgY291bnQuXG4iLCA0MDAK
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: order
spec:
  environment: {name: python}
  package:
    packageref: {name: orders}
    functionName: main
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: ship
spec:
  environment: {name: python}
  package:
    packageref: {name: orders}
    functionName: ship
  invocation:
    retry: {maxAttempts: 5}
    maxAge: 1h
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: orders
spec:
  relativeurl: /orders
  methods: [POST]
  functionref: {name: order}
