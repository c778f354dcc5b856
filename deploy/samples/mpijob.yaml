# A server on four pods, for Kubeflow's MPI Operator. It needs the image from Containerfile, a volume
# claim "models" that holds model.onnx, and a key:
#
#   kubectl create secret generic stagepipe --from-literal=api-key="$(openssl rand -hex 32)"
#   kubectl apply --filename mpijob.yaml
#
# Only the launcher mounts the model. MPI traffic between pods is neither checked nor encrypted, so
# the network policy lets other pods reach the HTTP port alone. That port has no TLS: put an ingress
# or a service mesh that encrypts before it, or give --tls-cert in place of --allow-unencrypted.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: stagepipe
spec:
  slotsPerWorker: 1
  # Puts the launcher first in the hostfile, where rank 0 must be.
  runLauncherAsWorker: true
  launcherCreationPolicy: WaitForWorkersReady
  runPolicy:
    cleanPodPolicy: Running
    # How often the launcher may fail. The default of 6 would end a server that runs for months.
    backoffLimit: 1000000
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      restartPolicy: OnFailure
      template:
        metadata:
          labels: {app: stagepipe, role: coordinator}
        spec:
          terminationGracePeriodSeconds: 120
          containers:
            - name: stagepipe
              image: stagepipe
              imagePullPolicy: IfNotPresent
              command: [stagepipe, serve, /models/model.onnx]
              args: [--hostfile, /etc/mpi/hostfile, --ranks, "4", --listen, "0.0.0.0:8000", --allow-unencrypted]
              env:
                - name: STAGEPIPE_API_KEY
                  valueFrom:
                    secretKeyRef: {name: stagepipe, key: api-key}
                # The hostfile's names resolve only in full.
                - {name: PRTE_MCA_prte_keep_fqdn_hostnames, value: "1"}
                # The operator sets ssh's arguments, which turns stagepipe's own time-outs off.
                - name: PRTE_MCA_plm_ssh_args
                  value: >-
                    -o ConnectionAttempts=10 -o BatchMode=yes -o ConnectTimeout=10
                    -o ServerAliveInterval=3 -o ServerAliveCountMax=3
              ports:
                - {name: http, containerPort: 8000}
              readinessProbe:
                httpGet: {path: /v2/health/ready, port: http}
              resources:
                limits: {cpu: "4", memory: 8Gi}
              volumeMounts:
                - {name: models, mountPath: /models, readOnly: true}
          volumes:
            - name: models
              persistentVolumeClaim: {claimName: models}
    Worker:
      replicas: 3
      restartPolicy: OnFailure
      template:
        metadata:
          labels: {app: stagepipe}
        spec:
          containers:
            - name: sshd
              image: stagepipe
              imagePullPolicy: IfNotPresent
              command: [/usr/sbin/sshd, -De]
              readinessProbe:
                tcpSocket: {port: 22}
              resources:
                limits: {cpu: "4", memory: 8Gi}
              volumeMounts:
                - {name: weights, mountPath: /root/.cache/stagepipe}
          volumes:
            - name: weights
              emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: stagepipe-http
spec:
  selector: {app: stagepipe, role: coordinator}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stagepipe
spec:
  podSelector:
    matchLabels: {app: stagepipe}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: stagepipe}
    - ports:
        - {port: 8000}
