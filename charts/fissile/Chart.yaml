apiVersion: v2
name: fissile
description: A multi-tenant serverless control plane that serves Fission's resources
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0"
keywords: [serverless, functions, fission, multi-tenant]
