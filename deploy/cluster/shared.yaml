# What the daemons of daemonset.yaml have in common: a volume, and their configuration.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: kerncache-shared
spec:
  # Name a storageClassName whose volumes all nodes can write, with Unix owners and modes.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 60Gi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kerncached
data:
  kerncached.toml: |
    # The daemons make the directory, and in it a secret that only they can read.
    remote = "file:///mnt/kerncache"
    remote_max_size = "50G"

    # Its writers can run code in one another's pods.
    [namespaces.team]
    writers = ["uid:1000"]
    shared_between_nodes = true
