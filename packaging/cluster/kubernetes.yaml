# Three NATS servers and three brokers. Set `image: culex` to your build of the Containerfile, and:
#
#   kubectl create secret generic culex \
#       --from-literal=cluster-secret="$(openssl rand -hex 32)" \
#       --from-literal=admin-token="$(openssl rand -hex 32)" \
#       --from-literal=nats-password="p$(openssl rand -hex 32)"
#   kubectl apply -f kubernetes.yaml
#   kubectl exec deploy/culex -- culex ctl users add pump-7
#
# The password begins with a letter, since NATS would read one with a digit as a number.

apiVersion: v1
kind: ConfigMap
metadata: {name: culex}
data:
  nats.conf: |
    server_name: $POD_NAME
    http_port: 8222
    authorization { user: culex, password: $NATS_PASSWORD }
    jetstream { store_dir: /data, sync_interval: always }
    cluster {
      name: culex
      port: 6222
      authorization { user: route, password: $NATS_PASSWORD }
      routes: $NATS_ROUTES
    }
  # The listeners and the cache's folder are the image's, and cluster_listener is a variable.
  culex.conf: |
    users_file /var/lib/culex/users.json
    admin_token_file /etc/culex/secrets/admin-token
    cluster_engine nats://nats-0.nats,nats://nats-1.nats,nats://nats-2.nats
    cluster_engine_username culex
    cluster_engine_password_file /etc/culex/secrets/nats-password
    cluster_secret_file /etc/culex/secrets/cluster-secret
---
apiVersion: v1
kind: Service
metadata: {name: nats}
spec:
  clusterIP: None
  # The servers must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector: {app: culex-nats}
  ports: [{name: client, port: 4222}, {name: route, port: 6222}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: nats}
spec:
  serviceName: nats
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: culex-nats}}
  template:
    metadata: {labels: {app: culex-nats}}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: culex-nats}}}
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: nats
          image: nats:2.10.27-alpine
          args: [--config, /etc/nats/nats.conf]
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NATS_PASSWORD, valueFrom: {secretKeyRef: {name: culex, key: nats-password}}}
            - name: NATS_ROUTES
              value: >-
                ["nats://route:$(NATS_PASSWORD)@nats-0.nats:6222",
                "nats://route:$(NATS_PASSWORD)@nats-1.nats:6222",
                "nats://route:$(NATS_PASSWORD)@nats-2.nats:6222"]
          # A server is ready once its copies are current, so an update never takes two away.
          readinessProbe: {httpGet: {path: /healthz, port: 8222}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: "/healthz?js-enabled-only=true", port: 8222}, failureThreshold: 30}
          volumeMounts:
            - {name: config, mountPath: /etc/nats}
            - {name: data, mountPath: /data}
      volumes: [{name: config, configMap: {name: culex}}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: nats}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: culex-nats}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: culex}
spec:
  replicas: 3
  minReadySeconds: 10
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  selector: {matchLabels: {app: culex}}
  template:
    metadata: {labels: {app: culex}}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: culex}}
      securityContext: {runAsNonRoot: true, fsGroup: 1883}
      containers:
        - name: culex
          image: culex
          args: [-c, /etc/culex/config/culex.conf]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: CULEX_CLUSTER_LISTENER, value: "$(POD_IP):1884"}
            - {name: CULEX_LISTENER_9, value: "9883"}
          ports:
            - {name: mqtt, containerPort: 1883}
            - {name: admin, containerPort: 9883}
          readinessProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 2, failureThreshold: 2}
          # This is not /healthz, since a restart would have a halted node accept what NATS has lost.
          livenessProbe: {tcpSocket: {port: admin}, failureThreshold: 6}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: config, mountPath: /etc/culex/config}
            - {name: secrets, mountPath: /etc/culex/secrets, readOnly: true}
            - {name: cache, mountPath: /var/lib/culex}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: culex}}
        - {name: secrets, secret: {secretName: culex}}
        - {name: cache, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: culex}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: culex}}}
---
apiVersion: v1
kind: Service
metadata: {name: culex}
spec:
  selector: {app: culex}
  ports: [{name: mqtt, port: 1883}, {name: admin, port: 9883}]
---
# This runs once. In each pod's start, it would make an empty cluster of one whose streams were lost.
apiVersion: batch/v1
kind: Job
metadata: {name: culex-create}
spec:
  template:
    spec:
      restartPolicy: OnFailure
      securityContext: {runAsNonRoot: true}
      containers:
        - name: create
          image: culex
          args:
            - cluster
            - create
            - nats://nats-0.nats,nats://nats-1.nats,nats://nats-2.nats
            - --shards=6
            - --if-missing
            - --username=culex
            - --password-file=/etc/culex/secrets/nats-password
          volumeMounts: [{name: secrets, mountPath: /etc/culex/secrets, readOnly: true}]
      volumes: [{name: secrets, secret: {secretName: culex}}]
