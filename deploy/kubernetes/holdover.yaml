# Two servers and a Runner host. It needs the secret `holdover` and your image: see docs/deploying.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: holdover
data:
  holdover.toml: |
    private_network = true

    [environments.host]
    url = "http://holdover-host:7421"

    [agents.demo]
    scripted = true
    environment = "host"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: holdover
spec:
  replicas: 2
  # The overlap: an old server goes only when a new one has been ready for a while.
  minReadySeconds: 5
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: holdover }
  template:
    metadata:
      labels: { app: holdover }
    spec:
      # The preStop hook, and then longer than the longest tool's timeout.
      terminationGracePeriodSeconds: 65
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: server
          image: registry.example.com/holdover:0.1.0
          envFrom:
            - secretRef: { name: holdover }
          env:
            - { name: HOLDOVER_PUBLIC_URL, value: "http://holdover:7420" }
            - { name: HOLDOVER_LOG_FORMAT, value: json }
          ports:
            - { name: http, containerPort: 7420 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          # Not /readyz: a server rides out the database's absence by itself.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          lifecycle:
            preStop:
              # Lets the Service drop this pod before its Runners are told to dial again.
              exec: { command: [sleep, "5"] }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
          volumeMounts:
            - { name: config, mountPath: /etc/holdover }
      volumes:
        - name: config
          configMap: { name: holdover }
---
apiVersion: v1
kind: Service
metadata:
  name: holdover
spec:
  selector: { app: holdover }
  ports:
    - { name: http, port: 7420 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: holdover
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: holdover }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: holdover-host
spec:
  serviceName: holdover-host
  replicas: 1
  # Replacing this pod ends its agents, so a new image waits until you delete it.
  updateStrategy: { type: OnDelete }
  selector:
    matchLabels: { app: holdover-host }
  template:
    metadata:
      labels: { app: holdover-host }
      annotations: { cluster-autoscaler.kubernetes.io/safe-to-evict: "false" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: { fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch }
      containers:
        - name: host
          image: registry.example.com/holdover:0.1.0
          args: [host]
          env:
            - { name: PORT, value: "7421" }
            - { name: HOLDOVER_LOG_FORMAT, value: json }
            - name: HOLDOVER_HOST_TOKEN
              valueFrom:
                secretKeyRef: { name: holdover, key: HOLDOVER_HOST_TOKEN }
          # No liveness probe, whose restart would end the agents too.
          readinessProbe:
            httpGet: { path: /healthz, port: 7421 }
            timeoutSeconds: 5
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
          volumeMounts:
            - { name: runners, mountPath: /var/lib/holdover-runners }
  volumeClaimTemplates:
    - metadata:
        name: runners
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: holdover-host
spec:
  selector: { app: holdover-host }
  ports:
    - { name: http, port: 7421 }
