# A single node on loopback. @PORT@ and @STORAGE_PORT@ are filled in at each start.
cluster_name: differential
num_tokens: 1
partitioner: org.apache.cassandra.dht.Murmur3Partitioner
endpoint_snitch: SimpleSnitch
seed_provider:
  - class_name: org.apache.cassandra.locator.SimpleSeedProvider
    parameters:
      - seeds: "127.0.0.1:@STORAGE_PORT@"
listen_address: 127.0.0.1
rpc_address: 127.0.0.1
storage_port: @STORAGE_PORT@
native_transport_port: @PORT@
auto_snapshot: false
commitlog_sync: periodic
commitlog_sync_period: 60s
materialized_views_enabled: true

# Lets a TTL end after 2038, so that the long ones here stay legal.
storage_compatibility_mode: NONE

# Every read that meets a tombstone then reports its count in a warning.
tombstone_warn_threshold: 0

# A busy machine must not turn an answer into a timeout.
read_request_timeout: 60s
range_request_timeout: 60s
write_request_timeout: 60s
counter_write_request_timeout: 60s
cas_contention_timeout: 60s
request_timeout: 60s
native_transport_timeout: 60s
batch_size_warn_threshold: 10MiB
batch_size_fail_threshold: 10MiB
