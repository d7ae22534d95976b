// Gives rte_ip_frag each line's frame, in hexadecimal, and prints the datagram that results, or "none".
#include <stdio.h>

#include <rte_eal.h>
#include <rte_ether.h>
#include <rte_ip_frag.h>
#include <rte_mbuf.h>

int main(int argc, char **argv)
{
	static struct rte_ip_frag_death_row dead;
	static char line[4096];
	if (rte_eal_init(argc, argv) < 0)
		return 1;
	struct rte_mempool *pool = rte_pktmbuf_pool_create("pool", 1023, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
	struct rte_ip_frag_tbl *table = rte_ip_frag_table_create(256, 16, 4096, 1000, SOCKET_ID_ANY);
	if (!pool || !table)
		return 1;
	while (scanf("%4095s", line) == 1) {
		struct rte_mbuf *m = rte_pktmbuf_alloc(pool);
		for (char *digits = line; *digits; digits += 2)
			sscanf(digits, "%2hhx", (unsigned char *)rte_pktmbuf_append(m, 1));
		m->l2_len = RTE_ETHER_HDR_LEN;
		struct rte_ipv4_hdr *v4 = rte_pktmbuf_mtod_offset(m, void *, m->l2_len);
		struct rte_ipv6_hdr *v6 = (void *)v4;
		if (v4->version_ihl >> 4 == 6) {
			m->l3_len = sizeof(*v6) + 8;
			m = rte_ipv6_frag_reassemble_packet(table, &dead, m, 0, v6, (void *)(v6 + 1));
		} else {
			m->l3_len = sizeof(*v4);
			if ((m = rte_ipv4_frag_reassemble_packet(table, &dead, m, 0, v4))) { // which leaves the checksum 0
				v4 = rte_pktmbuf_mtod_offset(m, void *, m->l2_len);
				v4->hdr_checksum = rte_ipv4_cksum(v4);
			}
		}
		for (struct rte_mbuf *segment = m; segment; segment = segment->next)
			for (int i = 0; i < segment->data_len; i++)
				printf("%02x", rte_pktmbuf_mtod(segment, uint8_t *)[i]);
		puts(m ? "" : "none");
		rte_pktmbuf_free(m);
		rte_ip_frag_free_death_row(&dead, 0);
	}
	return 0;
}
