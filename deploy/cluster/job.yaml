# A job that uses the daemon of daemonset.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: registry.example.com/train:1  # With the wheel, or the Python package alone.
          command: [python, train.py]
          env:
            - {name: KERNCACHE_ENABLE, value: "1"}
            - {name: KERNCACHE_ENDPOINT, value: "unix:/run/kerncache/grpc.sock"}
            # Shared between nodes. Without it, the pod has a private namespace on each node.
            - {name: KERNCACHE_NAMESPACE, value: team}
            - {name: KERNCACHE_LABEL, value: train}
          resources:
            limits: {nvidia.com/gpu: 1}
          securityContext:
            # The id decides which namespaces it may use. Root would be an admin, who may write all.
            runAsUser: 1000
            runAsNonRoot: true
          volumeMounts:
            # The directory, since a restart of the daemon replaces the sockets in it.
            - {name: sockets, mountPath: /run/kerncache, readOnly: true}
      volumes:
        - name: sockets
          hostPath: {path: /run/kerncache, type: DirectoryOrCreate}
