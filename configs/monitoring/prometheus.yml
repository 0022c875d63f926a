# A Prometheus configuration for one cluster. Name every proxy below, and make its token:
#   proxyctl token prometheus --role viewer > ringproxy.token
# Never give Prometheus the cluster's secret. Paths are relative to this file.
rule_files: [alerts.yml]
scrape_configs:
  - job_name: ringproxy
    scrape_interval: 15s
    authorization: {credentials_file: ringproxy.token}
    # If the proxies have --admin-cert, these two lines encrypt the token and the metrics.
    # scheme: https
    # tls_config: {ca_file: ringproxy-ca.pem}
    static_configs:
      - targets: [10.0.0.11:7400, 10.0.0.12:7400, 10.0.0.13:7400]
