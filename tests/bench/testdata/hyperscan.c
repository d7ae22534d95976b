/* usage: hyperscan SIZE SECONDS
 *
 * The file "packets" has packets of SIZE bytes, which are scanned in block mode.
 * Like the software driver, Hyperscan is asked where each match starts.
 *
 * With 0 seconds, it compiles "rules", which has lines of ID,/PATTERN/FLAGS, into
 * "database", and prints the packet, the rule and the first start wherever a rule
 * matches. Otherwise it loads "database", and prints the MB/s of scanning. */
#include <hs/hs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_RULES = 1 << 14 };

static char data[1 << 24], serialized[1 << 26];
static unsigned long long first[MAX_RULES]; /* 1 + the start, or 0 */

static int on_match(unsigned id, unsigned long long from, unsigned long long to, unsigned f, void *context)
{
	if (!first[id] || from < first[id])
		first[id] = from + 1;
	return 0;
}

static double now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static FILE *must_open(const char *name, const char *mode)
{
	FILE *file = fopen(name, mode);
	if (!file) {
		perror(name);
		exit(1);
	}
	return file;
}

static void compile(void)
{
	static const char *patterns[MAX_RULES];
	static unsigned flags[MAX_RULES], ids[MAX_RULES];
	FILE *rules = must_open("rules", "r"), *out = must_open("database", "w");
	unsigned n = 0;
	for (char line[1024]; n < MAX_RULES && fgets(line, sizeof line, rules); n++) {
		char *end = strrchr(line, '/');
		ids[n] = n;
		flags[n] = HS_FLAG_SOM_LEFTMOST | (strchr(end, 'i') ? HS_FLAG_CASELESS : 0) |
			   (strchr(end, 's') ? HS_FLAG_DOTALL : 0) | (strchr(end, 'm') ? HS_FLAG_MULTILINE : 0);
		*end = 0;
		patterns[n] = strdup(strchr(line, '/') + 1);
	}
	hs_database_t *db;
	hs_compile_error_t *error;
	if (hs_compile_multi(patterns, flags, ids, n, HS_MODE_BLOCK, NULL, &db, &error)) {
		fprintf(stderr, "rule %d: %s\n", error->expression, error->message);
		exit(1);
	}
	char *bytes;
	size_t length;
	if (hs_serialize_database(db, &bytes, &length) || !fwrite(bytes, length, 1, out) || fclose(out))
		exit(1);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	double seconds = atof(argv[2]);
	if (!seconds)
		compile();
	hs_database_t *db;
	hs_scratch_t *scratch = NULL;
	size_t size = atoi(argv[1]), count = fread(data, size, sizeof data / size, must_open("packets", "r"));
	size_t length = fread(serialized, 1, sizeof serialized, must_open("database", "r"));
	if (!count || hs_deserialize_database(serialized, length, &db) || hs_alloc_scratch(db, &scratch))
		return 1;
	double start = 0;
	for (size_t round = 0;; round++) { /* the first warms up */
		for (size_t i = 0; i < count; i++) {
			if (hs_scan(db, data + i * size, size, 0, scratch, on_match, NULL))
				return 1;
			for (unsigned id = 0; !seconds && id < MAX_RULES; first[id++] = 0)
				if (first[id])
					printf("%zu %u %llu\n", i, id, first[id] - 1);
		}
		if (!seconds)
			return 0;
		if (!round) {
			start = now();
		} else if (now() - start >= seconds) {
			printf("%f\n", round * count * size / (now() - start) / 1e6);
			return 0;
		}
	}
}
