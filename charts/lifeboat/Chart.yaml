apiVersion: v2
name: lifeboat
description: Gets pods off Kubernetes nodes that are about to die, or already have
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.31.0-0"
keywords: [spot, interruption, drain, fencing]
