// The embedded workloads on RocksDB, step for step as src/workloads/embedded.rs runs them on
// Barrow. Prints one line for each measure: its name, a tab, and seconds for each operation.

#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>

#include <algorithm>
#include <chrono>
#include <iostream>

using namespace rocksdb;
using Clock = std::chrono::steady_clock;

constexpr uint64_t kRows = 1'000'000, kLiveRows = 1000, kPage = 10;
constexpr int kSamples = 5;
constexpr double kSampleSeconds = 0.3;
constexpr size_t kLargeCache = size_t{2} << 30, kSmallCache = 8 << 20;

void check(bool holds, const std::string& what) {
  if (!holds) {
    std::cerr << "RocksDB: " << what << "\n";
    exit(1);
  }
}

void check(const Status& status) {
  if (!status.ok()) check(false, status.ToString());
}

uint64_t mix(uint64_t n) {
  n += 0x9e3779b97f4a7c15;
  n = (n ^ n >> 30) * 0xbf58476d1ce4e5b9;
  n = (n ^ n >> 27) * 0x94d049bb133111eb;
  return n ^ n >> 31;
}

std::string key(uint64_t n) {
  n = __builtin_bswap64(n);
  return {reinterpret_cast<char*>(&n), sizeof n};
}

std::string value(uint64_t n) {
  std::string text(32, ' ');
  for (int i = 0; i < 32; i++) text[i] = 'a' + (mix(2 * n + i / 16) >> (i % 16 * 4) & 15);
  return text;
}

std::vector<std::string> values;

double since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Calls `step`, which returns the seconds that count, until each sample is long enough.
template <typename Step>
void sample(const std::string& name, Step step) {
  std::cout << name << '\t';
  for (int sample = -1; sample < kSamples; sample++) {
    double seconds = 0, steps = 0;
    for (auto start = Clock::now(); since(start) < kSampleSeconds; steps++) seconds += step();
    if (sample >= 0) std::cout << seconds / steps << ' ';
  }
  std::cout << std::endl;
}

std::unique_ptr<DB> open(const std::string& path, size_t cache_bytes, bool converts_ranges) {
  Options options;
  options.create_if_missing = true;
  options.compression = kLZ4Compression;
  if (converts_ranges) options.min_tombstones_for_range_conversion = 4;
  BlockBasedTableOptions table;
  table.block_cache = HyperClockCacheOptions(cache_bytes, 0).MakeSharedCache();
  table.filter_policy.reset(NewBloomFilterPolicy(10));
  table.data_block_index_type = BlockBasedTableOptions::kDataBlockBinaryAndHash;
  options.table_factory.reset(NewBlockBasedTableFactory(table));
  std::unique_ptr<DB> db;
  check(DB::Open(options, path, &db));
  return db;
}

double read_page(DB& db, uint64_t first, bool reversed) {
  auto start = Clock::now();
  std::unique_ptr<Iterator> rows(db.NewIterator({}));
  reversed ? rows->SeekToLast() : rows->SeekToFirst();
  for (uint64_t i = 0; i < kPage; i++) {
    if (i > 0) reversed ? rows->Prev() : rows->Next();
    uint64_t n = reversed ? first - i : first + i;
    if (!rows->Valid() || rows->value() != values[n % kRows]) check(false, "wrong page");
  }
  rows.reset();
  return since(start);
}

void queue(const std::string& path, bool reversed, bool converts_ranges) {
  auto db = open(path, kLargeCache, converts_ranges);
  uint64_t end = kRows + kLiveRows, first_dead = reversed ? kLiveRows : 0;
  for (uint64_t n = 0; n < end; n++) check(db->Put({}, key(n), values[n % kRows]));
  check(db->Flush({}));
  for (uint64_t n = 0; n < kRows; n++) check(db->Delete({}, key(first_dead + n)));

  std::string name = reversed ? "embedded reversed queue" : "embedded queue";
  uint64_t head = reversed ? kLiveRows - 1 : kRows;
  auto read = [&] { return read_page(*db, head, reversed); };
  std::cout << name << ", first read\t" << read() << std::endl;
  sample(name + ", after the deletes", read);
  check(db->Flush({}));
  sample(name + ", after a flush", read);
  if (reversed) return;
  sample(name + ", fed and consumed", [&] {
    for (uint64_t i = 0; i < kPage; i++, end++) {
      check(db->Put({}, key(end), values[end % kRows]));
      check(db->Delete({}, key(head++)));
    }
    return read();
  });
}

void gets(DB& db, const std::string& name, uint64_t warm_rows) {
  PinnableSlice found;
  auto get = [&](uint64_t n) {
    found.Reset();
    check(db.Get({}, db.DefaultColumnFamily(), key(n), &found));
    if (found != values[n]) check(false, "wrong value");
  };
  for (uint64_t n = 0; n < warm_rows; n++) get(n);
  uint64_t next = 0;
  sample(name, [&] {
    auto start = Clock::now();
    for (int i = 0; i < 100; i++) get(mix(next++) % kRows);
    return since(start) / 100;
  });
}

void key_value(const std::string& path) {
  auto db = open(path, kLargeCache, false);
  std::cout << "embedded put\t";
  for (int sample = 0; sample < kSamples; sample++) {
    auto start = Clock::now();
    for (uint64_t i = 0; i < kRows; i++) {
      uint64_t n = i * 618'041 % kRows;
      check(db->Put({}, key(n), values[n]));
    }
    std::cout << since(start) / kRows << ' ';
  }
  std::cout << std::endl;
  check(db->CompactRange({}, nullptr, nullptr));
  gets(*db, "embedded cached get", kRows);
  db.reset();
  gets(*open(path, kSmallCache, false), "embedded uncached get", 0);
}

int main(int, char** arguments) {
  std::string directory = arguments[1];
  bool converts_ranges = arguments[2] == std::string("convert");
  for (uint64_t n = 0; n < kRows; n++) values.push_back(value(n));
  queue(directory + "/queue", false, converts_ranges);
  queue(directory + "/reversed", true, converts_ranges);
  if (!converts_ranges) key_value(directory + "/kv");
}
