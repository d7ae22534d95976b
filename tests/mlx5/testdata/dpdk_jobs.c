// Gives one of DPDK's mlx5 drivers the job that dpdk_jobs_test.go gives ours:
//
//	dpdk_jobs EAL-OPTIONS -- xts|gcm KEY | regex DATABASE | vdpa SOCKET | eth
//
// A key or database is in hexadecimal. Each result is a line that starts with "= ".
// After the line "= done" it waits for input, with its queues and keys still there.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rte_cryptodev.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>
#include <rte_regexdev.h>
#include <rte_vdpa.h>
#include <rte_vhost.h>

#define MUST(ok) ((ok) ? (void)0 : (printf("line %d: not %s\n", __LINE__, #ok), exit(1)))

enum { DEPTH = 64, ROOM = 2048, AAD = 20, TAG = 16, MATCHES = 254 };

static struct rte_mempool *pool;
static uint8_t argument[4096];
static int argument_size;

static void fill(uint8_t *to, int from, int size) {
	for (int i = 0; i < size; i++)
		to[i] = (from + i) * 7 + 1;
}

static struct rte_mbuf *input(int size) {
	struct rte_mbuf *head = NULL;
	for (int at = 0; at < size; at += ROOM) {
		struct rte_mbuf *m = rte_pktmbuf_alloc(pool);
		int n = RTE_MIN(size - at, (int)ROOM);
		fill((uint8_t *)rte_pktmbuf_append(m, n), at, n);
		MUST(head ? rte_pktmbuf_chain(head, m) == 0 : !!(head = m));
	}
	return head;
}

static void show(struct rte_mbuf *m, uint8_t *tag, int tag_size) {
	printf("= ");
	for (; m; m = m->next)
		for (int i = 0; i < m->data_len; i++)
			printf("%02x", rte_pktmbuf_mtod(m, uint8_t *)[i]);
	for (int i = 0; i < tag_size; i++)
		printf("%02x", tag[i]);
	printf("\n");
}

static void done(void) {
	printf("= done\n");
	fflush(stdout);
	getchar();
}

static void *new_session(bool gcm, bool decrypt, int size, struct rte_mempool *sessions) {
	uint16_t iv = sizeof(struct rte_crypto_op) + sizeof(struct rte_crypto_sym_op);
	struct rte_crypto_sym_xform xts = {.type = RTE_CRYPTO_SYM_XFORM_CIPHER, .cipher = {
		.op = decrypt ? RTE_CRYPTO_CIPHER_OP_DECRYPT : RTE_CRYPTO_CIPHER_OP_ENCRYPT, .algo = RTE_CRYPTO_CIPHER_AES_XTS,
		.key = {argument, argument_size}, .iv = {iv, 16}, .dataunit_len = size}};
	struct rte_crypto_sym_xform aead = {.type = RTE_CRYPTO_SYM_XFORM_AEAD, .aead = {
		.op = decrypt ? RTE_CRYPTO_AEAD_OP_DECRYPT : RTE_CRYPTO_AEAD_OP_ENCRYPT, .algo = RTE_CRYPTO_AEAD_AES_GCM,
		.key = {argument, argument_size}, .iv = {iv, 12}, .digest_length = TAG, .aad_length = AAD}};
	return rte_cryptodev_sym_session_create(0, gcm ? &aead : &xts, sessions);
}

static void crypto(bool gcm) {
	MUST(rte_cryptodev_count() == 1);
	struct rte_mempool *sessions = rte_cryptodev_sym_session_pool_create("s", 8, rte_cryptodev_sym_get_private_session_size(0), 0, 0, 0);
	struct rte_mempool *ops = rte_crypto_op_pool_create("o", RTE_CRYPTO_OP_TYPE_SYMMETRIC, 8, 0, 16, 0);
	MUST(rte_cryptodev_configure(0, &(struct rte_cryptodev_config){.nb_queue_pairs = 1}) == 0);
	MUST(rte_cryptodev_queue_pair_setup(0, 0, &(struct rte_cryptodev_qp_conf){.nb_descriptors = DEPTH, .mp_session = sessions}, 0) == 0);
	MUST(rte_cryptodev_start(0) == 0);
	uint8_t *aad = rte_malloc(NULL, AAD, 0), *tag = rte_malloc(NULL, TAG, 0);
	fill(aad, 0, AAD);
	for (int turn = 0; turn < 3; turn++) { // one segment, two, and two out of place
		int size = turn ? 4096 : 512;
		struct rte_mbuf *text = input(size);
		for (int decrypt = 0; decrypt < 2; decrypt++) {
			void *session = new_session(gcm, decrypt, size, sessions);
			struct rte_crypto_op *op = rte_crypto_op_alloc(ops, RTE_CRYPTO_OP_TYPE_SYMMETRIC);
			MUST(session && op && rte_crypto_op_attach_sym_session(op, session) == 0);
			fill((uint8_t *)(op->sym + 1), 0, 16);
			op->sym->m_src = text;
			if (turn == 2)
				op->sym->m_dst = text = input(size);
			if (gcm) {
				op->sym->aead.data.length = size;
				op->sym->aead.aad.data = aad;
				op->sym->aead.digest.data = tag;
			} else {
				op->sym->cipher.data.length = size;
			}
			MUST(rte_cryptodev_enqueue_burst(0, 0, &op, 1) == 1);
			for (int wait = 0; rte_cryptodev_dequeue_burst(0, 0, &op, 1) == 0; wait++, usleep(1000))
				MUST(wait < 30000 && op->status != RTE_CRYPTO_OP_STATUS_ERROR);
			MUST(op->status == RTE_CRYPTO_OP_STATUS_SUCCESS);
			show(text, tag, gcm ? TAG : 0);
		}
	}
	done();
}

static void regex(void) {
	MUST(rte_regexdev_configure(0, &(struct rte_regexdev_config){.nb_max_matches = MATCHES, .nb_queue_pairs = 1, .nb_groups = 1,
		.nb_rules_per_group = 2, .rule_db = (char *)argument, .rule_db_len = argument_size}) == 0);
	MUST(rte_regexdev_queue_pair_setup(0, 0, &(struct rte_regexdev_qp_conf){.nb_desc = DEPTH}) == 0);
	MUST(rte_regexdev_start(0) == 0);
	struct rte_regex_ops *op = calloc(1, sizeof(*op) + MATCHES * sizeof(op->matches[0]));
	for (int size = 512; size <= 4096; size *= 8) {
		op->mbuf = input(size);
		op->group_id0 = 1, op->group_id1 = 2, op->group_id2 = 3, op->group_id3 = 4;
		op->req_flags = RTE_REGEX_OPS_REQ_GROUP_ID0_VALID_F | RTE_REGEX_OPS_REQ_GROUP_ID1_VALID_F |
			RTE_REGEX_OPS_REQ_GROUP_ID2_VALID_F | RTE_REGEX_OPS_REQ_GROUP_ID3_VALID_F;
		MUST(rte_regexdev_enqueue_burst(0, 0, &op, 1) == 1);
		for (int wait = 0; rte_regexdev_dequeue_burst(0, 0, &op, 1) == 0; wait++, usleep(1000))
			MUST(wait < 30000);
		for (int i = 0; i < op->nb_matches; i++)
			printf("= %d %d %d\n", op->matches[i].rule_id, op->matches[i].start_offset, op->matches[i].len);
	}
	done();
}

static void vdpa(const char *socket) {
	struct rte_vdpa_device *device = rte_vdpa_find_device_by_name("0000:00:04.0");
	MUST(device && rte_vhost_driver_register(socket, 0) == 0);
	MUST(rte_vhost_driver_callback_register(socket, &(struct rte_vhost_device_ops){0}) == 0);
	MUST(rte_vhost_driver_attach_vdpa_device(socket, device) == 0 && rte_vhost_driver_start(socket) == 0);
	done();
}

static void eth(void) {
	struct rte_eth_conf config = {.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS, .rx_adv_conf.rss_conf.rss_hf = RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP};
	MUST(rte_eth_dev_configure(0, 2, 2, &config) == 0);
	for (int q = 0; q < 2; q++)
		MUST(rte_eth_rx_queue_setup(0, q, 256, 0, NULL, pool) == 0 && rte_eth_tx_queue_setup(0, q, 256, 0, NULL) == 0);
	MUST(rte_eth_dev_start(0) == 0);
	for (int size = 60; size <= 1500; size *= 25) {
		struct rte_mbuf *m = input(size), *back[8];
		memset(rte_pktmbuf_mtod(m, void *), 0xff, RTE_ETHER_ADDR_LEN);
		MUST(rte_eth_tx_burst(0, 0, &m, 1) == 1);
		for (int wait = 0; rte_eth_rx_burst(0, 0, back, RTE_DIM(back)) == 0; wait++, usleep(1000))
			MUST(wait < 30000);
		show(back[0], NULL, 0);
	}
	done();
}

int main(int argc, char **argv) {
	int taken = rte_eal_init(argc, argv);
	MUST(taken >= 0);
	char *job = argv[taken + 1], *text = argv[taken + 2];
	while (text && sscanf(text + 2 * argument_size, "%2hhx", &argument[argument_size]) == 1)
		argument_size++;
	MUST(pool = rte_pktmbuf_pool_create("m", 1023, 0, 0, RTE_PKTMBUF_HEADROOM + ROOM, 0));
	if (!strcmp(job, "regex"))
		regex();
	else if (!strcmp(job, "vdpa"))
		vdpa(text);
	else if (!strcmp(job, "eth"))
		eth();
	else
		crypto(!strcmp(job, "gcm"));
	_exit(0); // Linux destroys what is left
}
