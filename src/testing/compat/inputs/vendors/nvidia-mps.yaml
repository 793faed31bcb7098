version: v1
sharing:
  mps:
    resources: [{ name: nvidia.com/gpu, replicas: 8 }]
