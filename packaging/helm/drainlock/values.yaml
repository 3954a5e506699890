image:
  # Required: there is no public image. Push the one that `make dist` builds.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# drainlock's settings, with the tables and keys of docs/settings.md.
settings: {}
#  shutdown:
#    budget: 90s
#  webhook:
#    - url_file: /etc/drainlock/secrets/chat/url

# Existing Secrets and ConfigMaps of the release's namespace, for webhooks' URLs and templates.
# Each key is the file /etc/drainlock/secrets/NAME/KEY or /etc/drainlock/templates/NAME/KEY.
secrets: []
templates: []

# The nodes that get the daemon. A node that drops out of them keeps what it has.
nodeSelector: {}
affinity: {}
tolerations:
  - operator: Exists

# Where acpid answers the power button, as on Ubuntu, take it over. Removal gives it back.
takePowerKey: true
# Reload systemd even while containers use a GPU, which on some set-ups takes it from them.
reloadWithGpus: false
# Remove drainlock from the selected hosts, instead of installing it.
uninstall: false

# Of the installer's pods. They idle, and a request would keep them off a node that is full.
resources: {}
env: []
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    # A pod stays unready on a host that it may not change, and must not hold up the others.
    maxUnavailable: 100%

# Of all pods.
podLabels: {}
podAnnotations: {}
# If empty, a class of the chart's own, which is high but preempts no pod.
priorityClassName: ""

# The controller's. The installer has an account of its own, with no rights.
serviceAccount:
  create: true
  # drainlock-controller if empty.
  name: ""
  annotations: {}

# Starts a pod's replacement before the pod is evicted.
controller:
  enabled: true
  # One works, and the others stand by.
  replicas: 2
  # Where the cluster has no ValidatingAdmissionPolicy to narrow them, grant the patch rights anyway.
  allowUnrestrictedPatch: false
  # The probes use this port too, so it replaces settings.metrics.listen.
  metrics:
    # Takes IPv4 as well. Use 0.0.0.0 where the kernel has no IPv6.
    address: "[::]"
    port: 9092
  # No limits: memory grows with the cluster, and with the pods that are surged at once.
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
  env: []
  # These place the hook that checks the settings, too.
  nodeSelector: {}
  affinity: {}
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}

# The hook that checks the settings before a release. Turn it off for a cluster with no nodes yet.
settingsCheck:
  enabled: true

# The ConfigMaps of docs/fleet.md, and the nodes' rights to them.
fleet:
  create: true
  # Keys of drainlock-fleet, over those of packaging/kubernetes/fleet.yaml.
  data: {}
  #  max-concurrent: 3

# For the Prometheus Operator. Unless settings.metrics.listen is set, the PodMonitor makes it
# "[::]:9192", which opens that port on each node.
podMonitor:
  create: false
  labels: {}
prometheusRule:
  create: false
  labels: {}
