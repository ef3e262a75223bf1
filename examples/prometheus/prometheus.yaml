rule_files: [alerts.yaml]

scrape_configs:
  - job_name: flow
    scrape_interval: 15s
    static_configs:
      - targets: ["localhost:9187"]
