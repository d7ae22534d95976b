/* Runs libhns on a device that is not there, by answering the calls that
 * libibverbs makes. The numbers below are those of fake.go.
 *
 *	libhns VERSION FLAGS UD SGES INLINE DEPTH [BURST ROUNDS]
 *
 * With BURST it prints the nanoseconds to post and to poll a request. Without, it
 * reads requests, and after each burst writes out all that the device would see.
 */
#define _GNU_SOURCE
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <rdma/hns-abi.h>
#include <rdma/ib_user_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define CHECK(x) do { if (!(x)) { perror(#x); exit(1); } } while (0)

enum { PDN = 0x123, QPN = 0x4567, QKEY = 0x1234, LEVEL = 5, CQE = 64, MOST = 32, SGES = 8 };

static int node = -1, version, flags, depth;
static unsigned sent, completed, cq_depth;
static _Alignas(65536) char shared_page[65536], direct_page[65536];
static struct hns_roce_ib_create_qp qp_memory;
static char *cq_memory;

int open(const char *path, int mode, ...)
{
	if (strncmp(path, "/dev/", 5))
		return openat(AT_FDCWD, path, mode, 0600);
	return node = openat(AT_FDCWD, "/dev/zero", mode);
}

int stat(const char *path, struct stat *st) { return fstatat(AT_FDCWD, strncmp(path, "/dev/", 5) ? path : "/dev/zero", st, 0); }

/* Without netlink, libibverbs sees only the made-up sysfs. */
int socket(int domain, int type, int protocol) { errno = EAFNOSUPPORT; return -1; }

void *mmap(void *at, size_t size, int prot, int how, int fd, off_t offset)
{
	if (fd >= 0 && fd == node)
		return offset ? direct_page : shared_page;
	return (void *)syscall(SYS_mmap, at, size, prot, how, fd, offset);
}
void *mmap64(void *at, size_t size, int prot, int how, int fd, off64_t offset) { return mmap(at, size, prot, how, fd, offset); }

int ibv_query_gid_type(struct ibv_context *c, uint8_t port, unsigned index, int *type) { *type = 1; /* RoCEv2 */ return 0; }

int ibv_resolve_eth_l2_from_gid(struct ibv_context *c, struct ibv_ah_attr *a, uint8_t mac[6], uint16_t *vlan)
{
	memcpy(mac, "\2\3\4\5\6\7", 6);
	return 0;
}

ssize_t write(int fd, const void *data, size_t size)
{
	if (fd != node)
		return syscall(SYS_write, fd, data, size);
	const struct ib_uverbs_cmd_hdr *header = data;
	const void *in = header + 1;
	void *out = header->out_words ? *(void **)in : NULL;
	if (header->command & IB_USER_VERBS_CMD_FLAG_EXTENDED) {
		errno = EOPNOTSUPP;
		return (header->command & 0xff) == IB_USER_VERBS_CMD_MODIFY_QP ? (ssize_t)size : -1;
	}
	if (out)
		memset(out, 0, header->out_words * 4);
	switch (header->command) {
	case IB_USER_VERBS_CMD_GET_CONTEXT: {
		struct ib_uverbs_get_context_resp *r = out;
		uint32_t context[] = {1 << 20, CQE, 1 << 20, 0, 1, 1024};
		size_t room = header->out_words * 4 - sizeof *r;
		r->async_fd = dup(2);
		memcpy(r + 1, context, room < sizeof context ? room : sizeof context);
		break;
	}
	case IB_USER_VERBS_CMD_QUERY_DEVICE:
		*(struct ib_uverbs_query_device_resp *)out = (struct ib_uverbs_query_device_resp){
			.hw_ver = version, .max_qp_wr = 32768, .max_sge = 32, .max_cqe = 65536, .phys_port_cnt = 1};
		break;
	case IB_USER_VERBS_CMD_ALLOC_PD:
		((uint32_t *)out)[1] = PDN;
		break;
	case IB_USER_VERBS_CMD_CREATE_CQ: {
		const struct ib_uverbs_create_cq *c = in;
		struct ib_uverbs_create_cq_resp *r = out;
		cq_memory = *(char **)(c + 1);
		r->cqe = (cq_depth = c->cqe) - 1;
		((struct hns_roce_ib_create_cq_resp *)(r + 1))->cap_flags = 1;
		break;
	}
	case IB_USER_VERBS_CMD_CREATE_QP: {
		const struct ib_uverbs_create_qp *c = in;
		struct ib_uverbs_create_qp_resp *r = out;
		memcpy(&qp_memory, c + 1, 32);
		*r = (struct ib_uverbs_create_qp_resp){1, QPN, c->max_send_wr, c->max_recv_wr, c->max_send_sge, c->max_recv_sge, c->max_inline_data};
		*(struct hns_roce_ib_create_qp_resp *)(r + 1) = (struct hns_roce_ib_create_qp_resp){flags, 65536};
		break;
	}
	}
	return size;
}

static void complete(int receive, unsigned index)
{
	uint32_t *cqe = (uint32_t *)(cq_memory + completed % cq_depth * CQE);
	cqe[3] = htole32(QPN);
	cqe[0] = htole32(index << 16 | !(completed++ & cq_depth) << 7 | receive << 6 | receive);
}

static double now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1e9 + t.tv_nsec;
}

static struct ibv_send_wr wrs[MOST], *bad;
static struct ibv_sge sges[MOST][SGES];
static struct ibv_wc wcs[MOST];

static void measure(struct ibv_qp *qp, int burst, int rounds)
{
	double posting = 0, polling = 0;
	for (int i = 0; i < burst; i++) {
		sges[i][0] = (struct ibv_sge){4096, 64, 1};
		wrs[i] = (struct ibv_send_wr){i, i + 1 < burst ? wrs + i + 1 : NULL, sges[i], 1, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, .wr.rdma = {8192, 2}};
	}
	for (int round = 0; round < rounds; round++) {
		double start = now();
		for (int i = 0; i < depth; i += burst)
			CHECK(!ibv_post_send(qp, wrs, &bad));
		posting += now() - start;
		for (int i = 0; i < depth; i++)
			complete(0, sent++);
		start = now();
		for (int i = 0; i < depth; i += burst)
			CHECK(ibv_poll_cq(qp->send_cq, burst, wcs) == burst);
		polling += now() - start;
	}
	printf("%f %f\n", posting / rounds / depth, polling / rounds / depth);
}

/* A line is the burst's size and the bytes of the rings, then for each request its
 * opcode (-1 to receive), flags, immediate, two operands and the SGEs' lengths. */
static void replay(struct ibv_qp *qp, struct ibv_ah *ah)
{
	static unsigned char data[2048];
	for (size_t i = 0; i < sizeof data; i++)
		data[i] = i * 7 + 1;
	for (int n, size; scanf("%d %d", &n, &size) == 2;) {
		for (int i = 0; i < n; i++) {
			struct ibv_send_wr *wr = wrs + i;
			uint64_t first, second;
			*wr = (struct ibv_send_wr){.next = i + 1 < n ? wr + 1 : NULL, .sg_list = sges[i], .wr.rdma = {0x1122334455667788, 0xaabbccdd}};
			CHECK(scanf("%d %u %u %lu %lu %d", (int *)&wr->opcode, &wr->send_flags, &wr->imm_data, &first, &second, &wr->num_sge) == 6);
			wr->imm_data = htobe32(wr->imm_data);
			for (int s = 0; s < wr->num_sge; s++) {
				sges[i][s] = (struct ibv_sge){wr->send_flags & IBV_SEND_INLINE ? (uintptr_t)data : 0x7f0000001000 + s * 0x1000, 0, 0x100 + s};
				CHECK(scanf("%u", &sges[i][s].length) == 1);
			}
			if (ah)
				wr->wr.ud.ah = ah, wr->wr.ud.remote_qpn = first, wr->wr.ud.remote_qkey = second;
			else if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
				wr->wr.atomic.rkey = 0xaabbccdd, wr->wr.atomic.compare_add = first, wr->wr.atomic.swap = second;
		}
		int receive = (int)wrs->opcode < 0;
		struct ibv_recv_wr recv = {0, NULL, sges[0], wrs->num_sge}, *bad_recv;
		CHECK(!(errno = receive ? ibv_post_recv(qp, &recv, &bad_recv) : ibv_post_send(qp, wrs, &bad)));
		complete(receive, (sent += receive ? 0 : n) - 1);
		CHECK(ibv_poll_cq(qp->send_cq, 1, wcs) == 1);

		struct { void *at; int size; } parts[] = {
			{(void *)qp_memory.buf_addr, size}, {direct_page, 64}, {shared_page + 0x230, 8}, {(void *)qp_memory.sdb_addr, 4}, {(void *)qp_memory.db_addr, 4}};
		for (int i = 0; i < 5; i++) {
			fwrite(parts[i].at, 1, parts[i].size, stdout);
			memset(parts[i].at, 0, parts[i].size);
		}
	}
}

int main(int argc, char **argv)
{
	version = atoi(argv[1]), flags = atoi(argv[2]), depth = atoi(argv[6]);
	int ud = atoi(argv[3]), most = atoi(argv[4]);
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_ah *ah = NULL;
	CHECK(devices && devices[0] && (context = ibv_open_device(devices[0])));
	CHECK((pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 2 * depth, NULL, NULL, 0)));
	CHECK(qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .qp_type = ud ? IBV_QPT_UD : IBV_QPT_RC, .cap = {depth, depth, most, most, atoi(argv[5])}}));
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTS, .path_mtu = IBV_MTU_4096, .qkey = QKEY, .ah_attr = {
		.grh = {{.raw = {[10] = 0xff, 0xff, 192, 0, 2, 2}}, .flow_label = 0xabcde, .sgid_index = 1, .hop_limit = 64, .traffic_class = 0x68},
		.sl = LEVEL, .is_global = 1, .port_num = 1}};
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | (ud ? IBV_QP_QKEY : IBV_QP_AV | IBV_QP_PATH_MTU)));
	CHECK(!ud || (ah = ibv_create_ah(pd, &attr.ah_attr)));
	if (argc > 7)
		measure(qp, atoi(argv[7]), atoi(argv[8]));
	else
		replay(qp, ah);
	return 0;
}
