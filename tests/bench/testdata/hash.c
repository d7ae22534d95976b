// Prints the millions of lookups a second that rte_hash makes with lock-free readers. See ../shared.go.
#include <stdio.h>
#include <stdlib.h>

#include <rte_cycles.h>
#include <rte_eal.h>
#include <rte_hash.h>
#include <rte_hash_crc.h>

enum { ENTRIES = 1000000, PASSES = 8, BURST = 64, STRIDE = 618033 };

struct key { uint64_t words[2]; };
static struct key keys[ENTRIES];

static struct key key_of(uint64_t i) { return (struct key){{i * 0x9e3779b97f4a7c15, i}}; }

static double rate(uint32_t capacity, uint8_t flags)
{
	struct rte_hash *table = rte_hash_create(&(struct rte_hash_parameters){
		.name = "bench", .entries = capacity, .key_len = sizeof(struct key), .hash_func = rte_hash_crc,
		.extra_flag = RTE_HASH_EXTRA_FLAGS_RW_CONCURRENCY_LF | flags,
	});
	for (uint64_t i = 0; i < ENTRIES; i++) {
		struct key key = key_of(i);
		if (!table || rte_hash_add_key_data(table, &key, (void *)(uintptr_t)(i + 1)))
			rte_exit(1, "cannot fill the table\n");
		keys[i] = key_of(i * STRIDE % ENTRIES);
	}
	uint64_t sum = 0, found, start = rte_rdtsc();
	for (int pass = 0; pass < PASSES; pass++)
		for (int at = 0; at < ENTRIES; at += BURST) {
			const void *burst[BURST];
			void *values[BURST];
			for (int i = 0; i < BURST; i++)
				burst[i] = &keys[at + i];
			rte_hash_lookup_bulk_data(table, burst, BURST, &found, values);
			for (int i = 0; i < BURST; i++)
				sum += (uintptr_t)values[i];
		}
	double seconds = (double)(rte_rdtsc() - start) / rte_get_tsc_hz();
	if (sum != (uint64_t)PASSES * ENTRIES * (ENTRIES + 1) / 2)
		rte_exit(1, "a lookup gave a wrong value\n");
	rte_hash_free(table);
	return PASSES * ENTRIES / seconds / 1e6;
}

int main(int argc, char **argv)
{
	if (rte_eal_init(argc, argv) < 0)
		return 1;
	double tight = rate(1 << 20, RTE_HASH_EXTRA_FLAGS_EXT_TABLE), roomy = rate(1 << 21, 0);
	printf("%f\n", tight > roomy ? tight : roomy);
	return 0;
}
