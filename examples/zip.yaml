# Code in several files, served at /zipped.
# kubectl apply -n NAMESPACE -f hello.yaml -f zip.yaml
apiVersion: fission.io/v1
kind: Package
metadata:
  name: zipped
spec:
  environment: {name: python}
  deployment:
    # The output of `zip -q - app.py words.py | base64 -w0`, for these files:
    #   app.py:    from words import WORD
    #              def greet(): return WORD
    #   words.py:  WORD = "Hello from a zip"
    literal: UEsDBBQAAAAAAAAAIQBW/fy2MAAAADAAAAAGAAAAYXBwLnB5ZnJvbSB3b3JkcyBpbXBvcnQgV09SRApkZWYgZ3JlZXQoKTogcmV0dXJuIFdPUkQKUEsDBBQAAAAAAAAAIQAn7E1yGgAAABoAAAAIAAAAd29yZHMucHlXT1JEID0gIkhlbGxvIGZyb20gYSB6aXAiClBLAQIUAxQAAAAAAAAAIQBW/fy2MAAAADAAAAAGAAAAAAAAAAAAAACkgQAAAABhcHAucHlQSwECFAMUAAAAAAAAACEAJ+xNchoAAAAaAAAACAAAAAAAAAAAAAAApIFUAAAAd29yZHMucHlQSwUGAAAAAAIAAgBqAAAAlAAAAAAA
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: zipped
spec:
  environment: {name: python}
  package:
    packageref: {name: zipped}
    functionName: app.greet
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: zipped
spec:
  relativeurl: /zipped
  methods: [GET]
  functionref: {name: zipped}
