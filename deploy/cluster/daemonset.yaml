# One daemon for each GPU node. Pods reach it through the node's /run/kerncache: see job.yaml.
# The daemons share entries through the volume of shared.yaml.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kerncached
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kerncached}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kerncached}
    spec:
      automountServiceAccountToken: false
      nodeSelector: {nvidia.com/gpu.present: "true"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: kerncached
          image: registry.example.com/kerncache:0.2.0  # Any image in which the wheel is installed.
          command: [kerncached]
          env:
            - {name: KERNCACHED_CONFIG, value: /run/config/kerncached.toml}
            - {name: KERNCACHED_DATA_DIR, value: /var/lib/kerncache}
            - {name: KERNCACHED_RUNTIME_DIR, value: /run/kerncache}
            - {name: KERNCACHED_MAX_SIZE, value: 50G}
            - {name: KERNCACHED_MEMORY_SIZE, value: 1G}
            # To tune GEMMs: "all", with NVIDIA_VISIBLE_DEVICES=all and NVIDIA's runtime class.
            - {name: KERNCACHED_GPUS, value: none}
          readinessProbe:
            exec: {command: [kerncache, status]}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            # Root owns the directories that the kubelet makes, and every client trusts root.
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: sockets, mountPath: /run/kerncache}
            - {name: data, mountPath: /var/lib/kerncache}
            - {name: shared, mountPath: /mnt}
            - {name: config, mountPath: /run/config, readOnly: true}
      volumes:
        - name: sockets
          hostPath: {path: /run/kerncache, type: DirectoryOrCreate}
        - name: data
          hostPath: {path: /var/lib/kerncache, type: DirectoryOrCreate}
        - name: shared
          persistentVolumeClaim: {claimName: kerncache-shared}
        - name: config
          configMap: {name: kerncached}
