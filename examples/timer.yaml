# Calls the function `hello` every minute.
# kubectl apply -n NAMESPACE -f hello.yaml -f timer.yaml
apiVersion: fission.io/v1
kind: TimeTrigger
metadata:
  name: hello
spec:
  cron: "@every 1m"
  functionref: {name: hello}
