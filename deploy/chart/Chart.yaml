apiVersion: v2
name: gpuscale
description: A Kubernetes node autoscaler built for GPUs
type: application
version: 0.1.0
appVersion: "0.1.0"
