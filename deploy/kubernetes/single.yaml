# One server, on SQLite. Its claim is the only record of its machines: never delete it while it has any.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: aloft-home, namespace: aloft }
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 50Gi }
---
# A StatefulSet never runs two pods of one name, not even when a node falls silent.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: aloft, namespace: aloft }
spec:
  replicas: 1 # For more, see replicas.yaml.
  serviceName: aloft
  selector:
    matchLabels: { app.kubernetes.io/name: aloft }
  template:
    metadata:
      labels: { app.kubernetes.io/name: aloft }
    spec:
      serviceAccountName: aloft
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        # Otherwise every start opens the server's SSH keys to the group, and ssh refuses them.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: aloft
          image: IMAGE
          ports:
            - { name: http, containerPort: 46590 }
          envFrom:
            # Variables such as AWS_ACCESS_KEY_ID, to launch beyond this Kubernetes.
            - secretRef: { name: aloft-credentials, optional: true }
          resources:
            requests: { cpu: 500m, memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          startupProbe: { tcpSocket: { port: http }, periodSeconds: 2, failureThreshold: 150 }
          readinessProbe: { httpGet: { path: /api/health, port: http }, periodSeconds: 5, timeoutSeconds: 3 }
          # Not /api/health: a restart does not bring a database back.
          livenessProbe: { tcpSocket: { port: http }, periodSeconds: 20 }
          volumeMounts:
            - { name: home, mountPath: /var/lib/aloft }
            - { name: settings, mountPath: /var/lib/aloft/server.yaml, subPath: server.yaml }
            - { name: settings, mountPath: /var/lib/aloft/config.yaml, subPath: config.yaml }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: home, persistentVolumeClaim: { claimName: aloft-home } }
        - { name: settings, configMap: { name: aloft } }
        - { name: tmp, emptyDir: {} }
