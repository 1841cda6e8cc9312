# Needs KubeRay 1.6 and Kubernetes 1.29, or later. Put your registry before the images' names.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: tinywatch-home}  # for evidence and gathered frames
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: tinywatch}
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token, secretName: tinywatch}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 120}

  headGroupSpec:
    rayStartParams: {num-cpus: "0", node-manager-port: "6390"}
    template:
      spec:
        securityContext: &user
          runAsNonRoot: true
          runAsUser: 10001
          fsGroup: 10001
          fsGroupChangePolicy: OnRootMismatch  # or each start walks through all the evidence
        enableServiceLinks: false  # a Service called tinywatch would set TINYWATCH_PORT
        terminationGracePeriodSeconds: 70  # for Ray, and after it for the sidecar
        shareProcessNamespace: true
        volumes:
          - {name: ray-logs, emptyDir: {}}
          - {name: home, persistentVolumeClaim: {claimName: tinywatch-home}}
        containers:
          - name: ray
            image: tinywatch:0.1.0-cpu
            resources:
              limits: {cpu: "2", memory: 6Gi}
            startupProbe: &starting {tcpSocket: {port: 6390}, periodSeconds: 2, failureThreshold: 90}
            livenessProbe: &raylet {tcpSocket: {port: 6390}, periodSeconds: 5}
            readinessProbe: {tcpSocket: {port: 6379}, periodSeconds: 5}
            volumeMounts: [{name: ray-logs, mountPath: /tmp/ray}]
        # A sidecar of this kind is restarted although Ray's pods never are.
        initContainers:
          - name: serve
            image: tinywatch:0.1.0-cpu
            restartPolicy: Always
            args: [serve, --wait]
            env:
              - name: POD_IP
                valueFrom: {fieldRef: {fieldPath: status.podIP}}
              - {name: TINYWATCH_RAY, value: "$(POD_IP):6379"}
              - {name: TINYWATCH_DEVICE, value: cuda}
              - name: TINYWATCH_REDIS
                valueFrom: {secretKeyRef: {name: tinywatch, key: redis_url}}
              - name: TINYWATCH_TOKEN
                valueFrom: {secretKeyRef: {name: tinywatch, key: api_token}}
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: tinywatch, key: auth_token}}
            resources:
              requests: {cpu: "1", memory: 1Gi}
            livenessProbe:
              exec:  # as it listens on loopback
                command:
                  - python
                  - -c
                  - from http.client import HTTPConnection as C; c = C('127.0.0.1', 8470);
                    c.request('GET', '/healthz'); exit(c.getresponse().status != 200)
              initialDelaySeconds: 120
              periodSeconds: 30
              timeoutSeconds: 15
              failureThreshold: 5
            volumeMounts:
              - {name: ray-logs, mountPath: /tmp/ray}
              - {name: home, mountPath: /home/tinywatch/.local/share/tinywatch}

  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {node-manager-port: "6390"}
      template:
        spec:
          securityContext: *user
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          containers:
            - name: ray
              image: tinywatch:0.1.0-cuda
              resources:
                limits: {cpu: "8", memory: 16Gi, nvidia.com/gpu: "1"}
              startupProbe: *starting
              livenessProbe: *raylet
              readinessProbe: *raylet

    # For decoding, once the GPU nodes' cores are not enough.
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 20
      rayStartParams: {node-manager-port: "6390"}
      template:
        spec:
          securityContext: *user
          containers:
            - name: ray
              image: tinywatch:0.1.0-cpu
              resources:
                limits: {cpu: "8", memory: 8Gi}
              startupProbe: *starting
              livenessProbe: *raylet
              readinessProbe: *raylet
