# What single.yaml and replicas.yaml both need. See docs/deploy.md.
apiVersion: v1
kind: Namespace
metadata: { name: aloft }
---
# Users' pods are kept apart from the server's claim, secrets and account.
apiVersion: v1
kind: Namespace
metadata: { name: aloft-jobs }
---
# Read when the server starts: restart it after a change.
apiVersion: v1
kind: ConfigMap
metadata: { name: aloft, namespace: aloft }
data:
  server.yaml: |
    port: 46590
    # Behind ingress.yaml:
    # public_url: https://aloft.example.com
    # trusted_proxies: [THE_INGRESS_CONTROLLER_ADDRESS]
  config.yaml: |
    kubernetes:
      namespace: aloft-jobs
---
apiVersion: v1
kind: Service
metadata: { name: aloft, namespace: aloft }
spec:
  selector: { app.kubernetes.io/name: aloft }
  ports:
    - { name: http, port: 46590, targetPort: http }
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: aloft, namespace: aloft }
---
# docs/kubernetes.md says what each rule is for. The first two are enough to launch.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: aloft, namespace: aloft-jobs }
rules:
  - { apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete] }
  - { apiGroups: [""], resources: [pods/exec], verbs: [create, get] }
  - { apiGroups: [""], resources: [events], verbs: [list, watch] }
  - { apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, get, list, watch, delete] }
  - { apiGroups: [""], resources: [configmaps], verbs: [create, get, list, patch, delete] }
  - { apiGroups: [""], resources: [serviceaccounts], verbs: [create, get, delete] }
  - { apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create, get, delete] }
  - { apiGroups: [""], resources: [services], verbs: [create, get, list, watch, patch, delete] }
  - {
      apiGroups: [networking.k8s.io],
      resources: [ingresses],
      verbs: [create, get, list, watch, patch, delete],
    }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: aloft, namespace: aloft-jobs }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: aloft }
subjects:
  - { kind: ServiceAccount, name: aloft, namespace: aloft }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: aloft-server-hardware }
rules:
  - { apiGroups: [""], resources: [nodes, pods], verbs: [list] }
  - { apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: aloft-server-hardware }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: aloft-server-hardware }
subjects:
  - { kind: ServiceAccount, name: aloft, namespace: aloft }
