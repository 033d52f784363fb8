# Two replicas on PostgreSQL, in place of single.yaml. See docs/replicas.md. They need the database's URL:
#   kubectl -n aloft create secret generic aloft-database --from-file=url=FILE
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: aloft-shared-home, namespace: aloft }
spec:
  accessModes: [ReadWriteMany] # Add the storageClassName of a shared file system.
  resources:
    requests: { storage: 50Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: aloft, namespace: aloft }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: aloft }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: aloft, namespace: aloft }
spec:
  replicas: 2
  serviceName: aloft
  podManagementPolicy: Parallel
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
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: aloft }
      containers:
        - name: aloft
          image: IMAGE
          ports:
            - { name: http, containerPort: 46590 }
          env:
            - { name: ALOFT_REPLICA, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: ALOFT_DATABASE_URL, valueFrom: { secretKeyRef: { name: aloft-database, key: url } } }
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
        - { name: home, persistentVolumeClaim: { claimName: aloft-shared-home } }
        - { name: settings, configMap: { name: aloft } }
        - { name: tmp, emptyDir: {} }
