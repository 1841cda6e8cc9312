# The other manifests need this secret too:
#   password=$(openssl rand -hex 24)
#   kubectl create secret generic tinywatch --from-literal=auth_token=$(openssl rand -hex 32) \
#     --from-literal=api_token=$(openssl rand -hex 24) \
#     --from-literal=redis_password=$password --from-literal=redis_url=redis://:$password@redis:6379
apiVersion: v1
kind: Service
metadata: {name: redis}
spec:
  selector: {app: tinywatch-redis}
  ports: [{port: 6379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: redis}
spec:
  serviceName: redis
  selector:
    matchLabels: {app: tinywatch-redis}
  template:
    metadata:
      labels: {app: tinywatch-redis}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 999, fsGroup: 999}
      containers:
        - name: redis
          image: redis:7.2.16-bookworm
          args:
            - redis-server
            - --requirepass
            - $(REDIS_PASSWORD)
            - --appendonly
            - "yes"
            - --maxmemory-policy
            - noeviction
          env:
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: tinywatch, key: redis_password}}
          readinessProbe: {tcpSocket: {port: 6379}}
          resources:
            requests: {cpu: "1", memory: 2Gi}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
