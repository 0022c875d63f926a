# A cluster of three proxies. Set the image and the nodes, then:
#   kubectl create secret generic ringproxy --from-literal=secret="$(openssl rand -hex 32)"
#   kubectl apply -f configs/kubernetes/ringproxy.yaml
# Only these pods need that secret. Give Prometheus, and each person, a token:
#   kubectl exec ringproxy-0 -- proxyctl token prometheus --role viewer
apiVersion: v1
kind: ConfigMap
metadata:
  name: ringproxy
data:
  # Only the first start reads this. Later changes are made with proxyctl.
  ringproxy.yaml: |
    pools:
      cache:
        protocol: redis
        listen: :6380 # IPv4 and IPv6, whereas 0.0.0.0 is IPv4 alone
        nodes:
          - {name: a, addr: redis-0.redis:6379}
          - {name: b, addr: redis-1.redis:6379}
          - {name: c, addr: redis-2.redis:6379}
---
# What clients and proxyctl connect to. Over plain HTTP, the admin port serves only /ready, and
# /metrics to a viewer's token. For the dashboard: kubectl port-forward ringproxy-0 7400
apiVersion: v1
kind: Service
metadata:
  name: ringproxy
spec:
  selector: {app.kubernetes.io/name: ringproxy}
  ports:
    - {name: cache, port: 6380, targetPort: cache}
    - {name: admin, port: 7400, targetPort: admin}
---
# A name for each proxy, by which Prometheus scrapes it too. They must find each other before any is ready.
apiVersion: v1
kind: Service
metadata:
  name: ringproxy-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: ringproxy}
  ports:
    - {name: peer, port: 7500, targetPort: peer}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ringproxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: ringproxy}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ringproxy
spec:
  replicas: 3
  serviceName: ringproxy-peers
  podManagementPolicy: Parallel # the first is not ready until all three have met
  minReadySeconds: 5
  selector:
    matchLabels: {app.kubernetes.io/name: ringproxy}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ringproxy}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: ringproxy}
      containers:
        - name: ringproxy
          image: localhost/ringproxy:dev # build it from the Dockerfile, and name yours here
          args:
            - serve
            - --config=/etc/ringproxy/config/ringproxy.yaml
            - --secret-file=/etc/ringproxy/secret/secret
            - --data-dir=/var/lib/ringproxy/data
            - --id=$(POD)
            - --admin=:7400
            # For https://, uncomment these, and the two lines below that name the volume tls.
            # - --admin-cert=/etc/ringproxy/tls/tls.crt
            # - --admin-key=/etc/ringproxy/tls/tls.key
            - --peer=:7500
            - --advertise=$(POD).ringproxy-peers:7500
            - --join=ringproxy-0.ringproxy-peers:7500,ringproxy-1.ringproxy-peers:7500,ringproxy-2.ringproxy-peers:7500
            - --expect=3
            - --workers=1
            - --shutdown-delay=5s
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # For kubectl exec. proxyctl derives TLS keys from the secret, and never sends it.
            - {name: PROXYCTL_SECRET_FILE, value: /etc/ringproxy/secret/secret}
          ports:
            - {name: cache, containerPort: 6380}
            - {name: admin, containerPort: 7400}
            - {name: peer, containerPort: 7500}
          readinessProbe:
            httpGet: {path: /ready, port: admin}
            periodSeconds: 2
          livenessProbe: # not /ready: a restart does not help a proxy that waits for its peers
            tcpSocket: {port: admin}
          resources:
            requests: {cpu: "1", memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/ringproxy/config, readOnly: true}
            - {name: secret, mountPath: /etc/ringproxy/secret, readOnly: true}
            # - {name: tls, mountPath: /etc/ringproxy/tls, readOnly: true}
            - {name: data, mountPath: /var/lib/ringproxy}
            - {name: tmp, mountPath: /tmp} # a move spools memcached's keys here
      volumes:
        - {name: config, configMap: {name: ringproxy}}
        - {name: secret, secret: {secretName: ringproxy, defaultMode: 0440}}
        # - {name: tls, secret: {secretName: ringproxy-tls, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
