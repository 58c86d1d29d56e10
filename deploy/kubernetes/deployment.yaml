apiVersion: apps/v1
kind: Deployment
metadata:
  name: lastword
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    spec:
      terminationGracePeriodSeconds: 140
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: lastword
          image: lastword
          args: [serve, --config, /etc/lastword/lastword.toml]
          ports:
            - {name: http, containerPort: 8080}
          startupProbe: # A start may wait 10 minutes for another pod's migration.
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 330
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: # No limit on CPU: throttling would pause every stream.
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/lastword, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/lastword, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: lastword}}
        - {name: secrets, secret: {secretName: lastword}}
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
