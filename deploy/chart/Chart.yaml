apiVersion: v2
name: berth
description: An event-sourced Kubernetes scheduler that explains and replays every decision
type: application
version: 0.2.0
appVersion: 0.2.0
