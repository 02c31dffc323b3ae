# UNTRIED ON A REAL CLUSTER. A tensorfs node on each Kubernetes node with GPUs, meeting in etcd.
# Without NVIDIA's GPU Operator, remove `runtimeClassName` and `nodeSelector`, and without GPUs, `--gpus`.
#
# Set `image` to a Debian image with the tensorfs packages, set `--discovery`, and make the secret:
#
#   kubectl create secret generic tensorfs --from-literal=secret="$(openssl rand -hex 32)"
#
# A client pod runs as root or in group 7000, and finds the mount at /var/lib/tensorfs/mount with:
#
#   volumeMounts:
#     - {name: tensorfs, mountPath: /var/lib/tensorfs, mountPropagation: HostToContainer}
#   volumes:
#     - {name: tensorfs, hostPath: {path: /var/lib/tensorfs, type: Directory}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tensorfs
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tensorfs
  # Tensors live in memory, so only an operator restarts a node.
  updateStrategy:
    type: OnDelete
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tensorfs
    spec:
      # The GPU Operator heeds NVIDIA_VISIBLE_DEVICES only in this class, from v25.10 on.
      runtimeClassName: nvidia
      nodeSelector:
        nvidia.com/gpu.present: "true"
      # RDMA devices and their addresses are the host's.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # The daemon reads in /proc what its callers are doing.
      hostPID: true
      automountServiceAccountToken: false
      # Time to hand over the tensors that only this node holds.
      terminationGracePeriodSeconds: 60
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: tensorfs
          image: tensorfs:0.2.0
          command: [tensorfs, mount]
          args:
            - /var/lib/tensorfs/mount
            - --foreground
            - --state=/var/lib/tensorfs/state
            - --name=$(NODE_NAME)
            - --listen=:7000
            - --advertise=[$(NODE_IP)]:7000
            - --discovery=etcd://etcd:2379
            - --secret-file=/etc/tensorfs/secret
            - --allow-group=7000
            - --host-memory=16G
            # So that a pod which was given no GPU fails, and does not pass for ready.
            - --gpus=all
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            # Every GPU, without taking any from the pods that request them.
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
          resources:
            requests: {cpu: "1", memory: 17Gi}
          # Only a privileged container can make a mount that the host sees.
          securityContext:
            privileged: true
          readinessProbe:
            exec:
              command: [test, -e, /var/lib/tensorfs/mount/.sys/status]
          volumeMounts:
            # The folder above the mount, so that clients see the new mount after a restart.
            - {name: shared, mountPath: /var/lib/tensorfs, mountPropagation: Bidirectional}
            - {name: secret, mountPath: /etc/tensorfs, readOnly: true}
      volumes:
        - name: shared
          hostPath: {path: /var/lib/tensorfs, type: DirectoryOrCreate}
        - name: secret
          secret: {secretName: tensorfs, defaultMode: 0400}
