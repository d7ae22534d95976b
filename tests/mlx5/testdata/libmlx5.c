/* Has libmlx5's VFIO driver open an adapter, make a PD, a umem and a key, and
 * close it. This program stands in for sysfs and VFIO, by defining the calls
 * that the library makes. Descriptor 3 is BAR 0, followed by a page for
 * configuration space. Descriptor 4 tells the test of mappings and interrupts.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <linux/vfio.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define ADDRESS "f51a:01:00.0"
#define CHECK(x) do { if (!(x)) { perror(#x); exit(1); } } while (0)

enum { BAR = 3, TEST = 4, CONFIG_PAGE = 4096 };

static int made_up(const char *path) { return strstr(path, ADDRESS) || strstr(path, "/dev/vfio/"); }

int open(const char *path, int flags, ...)
{
	if (!made_up(path))
		return openat(AT_FDCWD, path, flags, 0600);
	int fd = memfd_create("made up", 0);
	CHECK(pwrite(fd, strstr(path, "vendor") ? "0x15b3\n" : "0x101d\n", 7, 0) == 7);
	return fd;
}

int stat(const char *path, struct stat *st) { return fstatat(AT_FDCWD, made_up(path) ? "/" : path, st, 0); }

ssize_t readlink(const char *path, char *to, size_t size)
{
	return made_up(path) ? snprintf(to, size, "iommu_groups/1") : readlinkat(AT_FDCWD, path, to, size);
}

/* Sends a mapping, which an address of 0 removes, or else an eventfd. */
static int tell(uint64_t iova, uint64_t size, uint64_t address, int fd)
{
	uint64_t words[] = {iova, size, address};
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0}, done;
	struct msghdr m = {.msg_iov = &(struct iovec){words, sizeof words}, .msg_iovlen = 1};
	if (fd >= 0) {
		m.msg_control = control, m.msg_controllen = sizeof control;
		*CMSG_FIRSTHDR(&m) = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
		memcpy(CMSG_DATA(CMSG_FIRSTHDR(&m)), &fd, sizeof fd);
	}
	CHECK(sendmsg(TEST, &m, 0) > 0 && read(TEST, &done, 1) == 1);
	return 0;
}

int ioctl(int fd, unsigned long request, ...)
{
	va_list args;
	va_start(args, request);
	union {
		struct vfio_group_status group;
		struct vfio_region_info region;
		struct vfio_irq_info irqs;
		struct vfio_irq_set irq;
		struct vfio_iommu_type1_dma_map map;
		struct vfio_iommu_type1_dma_unmap unmap;
	} *a = va_arg(args, void *);
	va_end(args);
	off_t bar_size = lseek(BAR, 0, SEEK_END) - CONFIG_PAGE;

	switch (request) {
	case VFIO_GET_API_VERSION:
	case VFIO_GROUP_SET_CONTAINER:
	case VFIO_SET_IOMMU:
	case VFIO_IOMMU_GET_INFO:
		return 0;
	case VFIO_CHECK_EXTENSION:
		return 1;
	case VFIO_GROUP_GET_STATUS:
		a->group.flags = VFIO_GROUP_FLAGS_VIABLE;
		return 0;
	case VFIO_GROUP_GET_DEVICE_FD:
		return dup(BAR);
	case VFIO_DEVICE_GET_REGION_INFO:
		a->region.offset = a->region.index ? bar_size : 0;
		a->region.size = a->region.index ? CONFIG_PAGE : bar_size;
		return 0;
	case VFIO_DEVICE_GET_IRQ_INFO:
		a->irqs.flags = VFIO_IRQ_INFO_EVENTFD, a->irqs.count = 1;
		return 0;
	case VFIO_DEVICE_SET_IRQS:
		memcpy(&fd, a->irq.data, sizeof fd);
		return tell(0, 0, 0, fd);
	case VFIO_IOMMU_MAP_DMA:
		return tell(a->map.iova, a->map.size, a->map.vaddr, -1);
	case VFIO_IOMMU_UNMAP_DMA:
		return tell(a->unmap.iova, a->unmap.size, 0, -1);
	}
	errno = ENOTTY;
	return -1;
}

int main(void)
{
	enum { SIZE = 3 * 4096 };
	struct ibv_device **devices;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct mlx5dv_devx_umem *umem;
	struct ibv_mr *mr;
	char *memory = aligned_alloc(4096, 2 * SIZE);

	CHECK(devices = mlx5dv_get_vfio_device_list(&(struct mlx5dv_vfio_context_attr){.pci_name = ADDRESS}));
	CHECK(context = ibv_open_device(devices[0]));
	CHECK(pd = ibv_alloc_pd(context));
	CHECK(umem = mlx5dv_devx_umem_reg(context, memory, SIZE, IBV_ACCESS_LOCAL_WRITE));
	CHECK(mr = ibv_reg_mr(pd, memory + SIZE, SIZE, IBV_ACCESS_LOCAL_WRITE));
	CHECK(ibv_dealloc_pd(pd) != 0); /* the key still uses it */
	printf("umem %u key %u at %p\n", umem->umem_id, mr->lkey >> 8, memory + SIZE);
	CHECK(ibv_dereg_mr(mr) == 0);
	CHECK(mlx5dv_devx_umem_dereg(umem) == 0);
	CHECK(ibv_dealloc_pd(pd) == 0);
	CHECK(ibv_close_device(context) == 0);
	return 0;
}
