# A single node on loopback. @PORT@ and @STORAGE_PORT@ are filled in at each start.
cluster_name: bench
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
materialized_views_enabled: true

# The same durability as the others: synced before it is acknowledged.
commitlog_sync: batch

# The fastest formats of 5.0, as in its cassandra_latest.yaml.
storage_compatibility_mode: NONE
sstable:
  selected_format: bti
memtable_allocation_type: offheap_objects
memtable:
  configurations:
    default:
      class_name: TrieMemtable
compaction_throughput: 0MiB/s
paxos_variant: v2

# Let the workloads finish.
tombstone_failure_threshold: 100000000
tombstone_warn_threshold: 100000000
read_request_timeout: 120s
range_request_timeout: 120s
write_request_timeout: 120s
request_timeout: 120s
cas_contention_timeout: 120s
native_transport_timeout: 120s
batch_size_warn_threshold: 10MiB
batch_size_fail_threshold: 10MiB
unlogged_batch_across_partitions_warn_threshold: 100000
