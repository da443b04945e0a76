# Calls the function `ship` of orders.yaml with each entry of the Redis list `orders`.
# Put in your own Redis, and run:  kubectl apply -n NAMESPACE -f orders.yaml -f redis-trigger.yaml
apiVersion: v1
kind: Secret
metadata:
  name: redis-login
stringData:
  password: CHANGE-ME
---
apiVersion: fission.io/v1
kind: MessageQueueTrigger
metadata:
  name: orders
spec:
  messageQueueType: redis
  mqtkind: keda
  topic: orders
  respTopic: shipped
  errorTopic: failed-orders
  maxRetries: 3
  maxReplicaCount: 4
  functionref: {name: ship}
  metadata: {address: "redis.example.com:6379"}
  secret: redis-login
