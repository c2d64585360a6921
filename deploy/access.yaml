# What `rota kube` may do, and where. The tests run with this and nothing more.
apiVersion: v1
kind: Namespace
metadata: {name: rota}
---
# For the pods of `rota submit`. Let nobody else create pods here.
apiVersion: v1
kind: Namespace
metadata:
  name: rota-jobs
  labels: {pod-security.kubernetes.io/enforce: baseline}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: rota, namespace: rota}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rota}
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces]
    verbs: [list, watch]
  # The patches bind claims that wait for their first consumer.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rota}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rota}
subjects: [{kind: ServiceAccount, name: rota, namespace: rota}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: rota, namespace: rota}
rules:
  # A rule that names an object cannot allow creating it.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rota]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: rota, namespace: rota}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rota}
subjects: [{kind: ServiceAccount, name: rota, namespace: rota}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: rota, namespace: rota-jobs}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: rota, namespace: rota-jobs}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rota}
subjects: [{kind: ServiceAccount, name: rota, namespace: rota}]
---
# Gives the tasks of a job their names, by which they find each other.
apiVersion: v1
kind: Service
metadata: {name: rota-tasks, namespace: rota-jobs}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {rota/task: "true"}
