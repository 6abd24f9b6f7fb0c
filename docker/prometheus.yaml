rule_files: [alerts.yaml]
scrape_configs:
  - job_name: slicewire
    scrape_interval: 5s
    static_configs:
      - targets: ["slicewire:8816"]
