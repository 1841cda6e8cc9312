# Beside this file: tinywatch token --read-only > read-token
# Scrape one `serve` only. A standby reports the same streams, which would count twice.
rule_files: [alerts.yaml]

scrape_configs:
  - job_name: tinywatch
    scrape_interval: 15s
    authorization: {credentials_file: read-token}
    static_configs:
      - targets: ["127.0.0.1:8470"]
