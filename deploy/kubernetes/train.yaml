# Trains on a cluster of its own. The claim `media` holds the video and its labels, and gets the model.
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: tinywatch-train}
spec:
  entrypoint: >-
    tinywatch train /media/gate.mp4 --labels /media/gate.gt.txt --out /media/gate --minutes 4
    --ray auto
  shutdownAfterJobFinishes: true
  activeDeadlineSeconds: 3600
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token, secretName: tinywatch}
    headGroupSpec:
      rayStartParams: {node-manager-port: "6390"}
      template:
        spec:
          securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          volumes: [{name: media, persistentVolumeClaim: {claimName: media}}]
          containers:
            - name: ray
              image: tinywatch:0.1.0-cuda
              resources:
                limits: {cpu: "8", memory: 24Gi, nvidia.com/gpu: "1"}
              startupProbe: {tcpSocket: {port: 6390}, periodSeconds: 2, failureThreshold: 90}
              livenessProbe: {tcpSocket: {port: 6390}, periodSeconds: 5}
              readinessProbe: {tcpSocket: {port: 8265}, periodSeconds: 5}
              volumeMounts: [{name: media, mountPath: /media}]
