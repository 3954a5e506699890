apiVersion: v2
name: drainlock-queue
description: Drains Kubernetes nodes on EC2 from the notices in an SQS queue
type: application
version: 0.1.0
appVersion: 0.1.0
