/* The baseline for RDMA: READs through one device, between two buffers that are registered once. */
#include <stdio.h>

#include "tools/bench/paths.h"

#if TFS_BENCH_HAVE_VERBS

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"
#include "tools/bench/nic.h"

#define READ_BYTES TFS_MIB
#define READ_LIMIT_S 60
#define GPU_PAGE_BYTES (2 * TFS_MIB) /* the driver gives such a size pages of its own */

struct buffer {
	uint32_t device;
	char *data;
	struct ibv_mr *region;
	int refusal; /* the errno, if there is no region */
};

static struct buffer create_buffer(struct tfs_bench *bench, const struct tfs_bench_nic *nic,
				   uint32_t device)
{
	size_t size = tfs_round_up(bench->options->bulk_bytes, GPU_PAGE_BYTES);
	struct buffer buffer = { .device = device };
	int dmabuf_fd;

	tfs_bench_use_device(bench, device);
	buffer.data = bench->memory->allocate(size);
	dmabuf_fd = device == TENSORFS_HOST ? -1 : tfs_bench_cuda_export(buffer.data, size);
	buffer.region = tfs_bench_nic_register(nic, buffer.data, size, dmabuf_fd);
	buffer.refusal = errno;
	if (dmabuf_fd >= 0)
		close(dmabuf_fd);
	return buffer;
}

static void destroy_buffer(struct tfs_bench *bench, const struct buffer *buffer)
{
	tfs_bench_nic_deregister(buffer->region);
	tfs_bench_use_device(bench, buffer->device);
	bench->memory->release(buffer->data);
}

static void post_read(const struct tfs_bench_nic *nic, const struct buffer *to,
		      const struct buffer *from, size_t offset, size_t size)
{
	struct ibv_sge span = { (uintptr_t)to->data + offset, (uint32_t)size, to->region->lkey };
	struct ibv_send_wr *refused, request = {
		.sg_list = &span,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_READ,
		.wr.rdma = { (uintptr_t)from->data + offset, from->region->rkey },
	};
	int err = ibv_post_send(nic->reader, &request, &refused);

	if (err)
		tfs_bench_fail("cannot post an RDMA READ: %s", strerror(err));
}

static void await_read(const struct tfs_bench_nic *nic)
{
	double until_s = tfs_bench_now_s() + READ_LIMIT_S;
	struct ibv_wc completion;
	int count;

	while ((count = ibv_poll_cq(nic->completions, 1, &completion)) == 0)
		if (tfs_bench_now_s() > until_s)
			tfs_bench_fail("an RDMA READ stood still for %d s", READ_LIMIT_S);
	if (count < 0)
		tfs_bench_fail("cannot poll for an RDMA READ");
	if (completion.status != IBV_WC_SUCCESS)
		tfs_bench_fail("an RDMA READ failed with status %d", completion.status);
}

static double read_all_s(const struct tfs_bench_nic *nic, const struct buffer *to,
			 const struct buffer *from, size_t size)
{
	size_t piece = tfs_min(READ_BYTES, nic->port_state.max_msg_sz), in_flight = 0;
	double start = tfs_bench_now_s();

	for (size_t at = 0; at < size; at += piece) {
		if (in_flight == TFS_BENCH_NIC_DEPTH)
			await_read(nic);
		else
			in_flight++;
		post_read(nic, to, from, at, tfs_min(piece, size - at));
	}
	while (in_flight--)
		await_read(nic);
	return tfs_bench_now_s() - start;
}

static void measure(struct tfs_bench *bench, const char *name, const struct tfs_bench_nic *nic,
		    const struct buffer *to, const struct buffer *from)
{
	size_t size = bench->options->bulk_bytes;
	struct tfs_bench_result *result = tfs_bench_report_add(bench->report, name, "GB/s", size);

	tfs_copy_text(result->transport, sizeof(result->transport), "rdma");
	for (size_t run = 0; run <= bench->options->runs; run++) {
		tfs_bench_use_device(bench, from->device);
		tfs_bench_fill(bench->memory, from->data, size, run, 0);
		tfs_bench_result_sample(result,
					tfs_bench_gb_per_s(size, read_all_s(nic, to, from, size)));
		tfs_bench_use_device(bench, to->device);
		tfs_bench_verify(bench->memory, to->data, size, run, 0);
	}
}

void tfs_bench_raw_rdma(struct tfs_bench *bench)
{
	const struct tfs_bench_options *options = bench->options;
	const char *name =
		options->device == TENSORFS_HOST ? TFS_BENCH_RAW_RDMA_HOST : TFS_BENCH_RAW_RDMA_GPU;
	struct tfs_bench_nic nic;
	struct buffer from, to;

	tfs_bench_nic_open(&nic, options->rdma_device);
	from = create_buffer(bench, &nic, options->device);
	to = create_buffer(bench, &nic, options->far_device);
	if (from.region && to.region)
		measure(bench, name, &nic, &to, &from);
	else
		tfs_bench_report_note(bench->report,
				      "%s is unavailable: %s cannot register that memory: %s", name,
				      options->rdma_device,
				      strerror(from.region ? to.refusal : from.refusal));
	destroy_buffer(bench, &to);
	destroy_buffer(bench, &from);
	tfs_bench_nic_close(&nic);
}

#else

void tfs_bench_verbs_probe(struct tfs_bench_host *host, const char *wanted)
{
	snprintf(host->no_rdma, sizeof(host->no_rdma), "this build left RDMA out");
}

void tfs_bench_raw_rdma(struct tfs_bench *bench)
{
	tfs_bench_fail("this build left RDMA out");
}

#endif
