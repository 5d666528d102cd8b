apiVersion: v2
name: hawser
description: The Hawser operator, which deploys a storage driver for each StorageBackend
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: '>=1.29.0-0'
