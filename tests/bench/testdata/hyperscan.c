/* usage: hyperscan RULES PACKETS SIZE SECONDS
 *
 * RULES has lines of ID,/PATTERN/FLAGS and PACKETS has packets of SIZE bytes. It
 * prints how many pairs of a packet and a rule match, and then the MB/s of scanning
 * in block mode. Like the software driver, it is asked where each match starts. */
#include <hs/hs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_RULES = 1 << 14 };

static const char *patterns[MAX_RULES];
static unsigned flags[MAX_RULES], ids[MAX_RULES];
static char data[1 << 24];
static size_t packet, last_seen[MAX_RULES], pairs;

static int on_match(unsigned id, unsigned long long from, unsigned long long to, unsigned f, void *context)
{
	pairs += last_seen[id] != packet;
	last_seen[id] = packet;
	return 0;
}

static double now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
	FILE *rules, *packets;
	if (argc != 5 || !(rules = fopen(argv[1], "r")) || !(packets = fopen(argv[2], "r")))
		return 2;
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
	hs_scratch_t *scratch = NULL;
	if (hs_compile_multi(patterns, flags, ids, n, HS_MODE_BLOCK, NULL, &db, &error)) {
		fprintf(stderr, "rule %d: %s\n", error->expression, error->message);
		return 1;
	}
	size_t size = atoi(argv[3]), count = fread(data, size, sizeof data / size, packets);
	if (!count || hs_alloc_scratch(db, &scratch))
		return 1;
	double start = 0;
	do {
		for (size_t i = 0; i < count; i++) {
			packet++;
			if (hs_scan(db, data + i * size, size, 0, scratch, on_match, NULL))
				return 1;
		}
		if (packet == count) { /* the first round warms up */
			printf("%zu ", pairs);
			start = now();
		}
	} while (packet == count || now() - start < atof(argv[4]));
	printf("%f\n", (packet - count) * size / (now() - start) / 1e6);
	return 0;
}
