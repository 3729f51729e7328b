apiVersion: v2
name: berth
description: An event-sourced Kubernetes scheduler that explains and replays every decision
type: application
version: 0.1.0
appVersion: 0.1.0
