# Push the image where the cluster can pull it, and name it below. Then:
#   kubectl create secret generic slicewire --from-literal=token="$(openssl rand -hex 32)"
#   kubectl apply -f docker/kubernetes.yaml
apiVersion: v1
kind: Service
metadata:
  name: slicewire
spec:
  selector: { app: slicewire }
  ports:
    - { name: flight, port: 8815, appProtocol: kubernetes.io/h2c }
    - { name: http, port: 8816 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: slicewire
spec:
  serviceName: slicewire
  # Servers do not share uploads.
  replicas: 1
  selector:
    matchLabels: { app: slicewire }
  template:
    metadata:
      labels: { app: slicewire }
    spec:
      terminationGracePeriodSeconds: 60
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001 }
      containers:
        - name: slicewire
          image: slicewire:0.1.0
          args: [serve, --data-dir, /var/lib/slicewire, --log-format, json, --drain-seconds, "50"]
          env:
            - name: SLICEWIRE_TOKEN
              valueFrom:
                secretKeyRef: { name: slicewire, key: token }
          ports:
            - { name: flight, containerPort: 8815 }
            - { name: http, containerPort: 8816 }
          # It is alive while it loads, so no load is too long for these.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          resources:
            requests: { cpu: "1", memory: 8Gi }
            limits: { memory: 8Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/slicewire }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
