# One server, with its database and its jobs' output on a volume. Set `image` to where you pushed it.
apiVersion: v1
kind: Service
metadata: {name: rota, namespace: rota}
spec:
  selector: {app.kubernetes.io/name: rota}
  ports: [{name: https, port: 7682}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: rota, namespace: rota}
spec:
  serviceName: rota
  selector:
    matchLabels: {app.kubernetes.io/name: rota}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rota}
    spec:
      serviceAccountName: rota
      # Or else Kubernetes sets variables that begin with ROTA_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rota
          image: rota
          args: [kube, --listen, "0.0.0.0:7682"]
          ports: [{name: https, containerPort: 7682}]
          readinessProbe:
            tcpSocket: {port: https}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
