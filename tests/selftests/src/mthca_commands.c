// SPDX-License-Identifier: GPL-2.0
/*
 * Malformed commands that libmthca would never write: mthca_commands [CASE]
 *
 * Each case spoils a command that is first shown to work.
 */

#include <rdma/ib_user_verbs.h>
#include <rdma/mthca-abi.h>
#include <sys/mman.h>

#include "verbs_kit.h"

/* A page of doorbell records, which may be only a part of a page of the host. */
#define PAGE 4096
#define RECORDS_PER_PAGE 512
/* The size of the table of PDs. A number's higher bits change with each round through it. */
#define PDS 32768

struct create_cq {
	struct ib_uverbs_create_cq core;
	struct mthca_create_cq driver;
};

static struct ibv_context *context;
static uint8_t *pages, *no_access;
static struct create_cq good;

static int try_command(uint32_t command, const void *in, size_t in_size, size_t out_size)
{
	struct {
		struct ib_uverbs_cmd_hdr header;
		uint8_t body[256];
	} message = { .header = { command, (sizeof(message.header) + in_size) / 4, out_size / 4 } };

	memcpy(message.body, in, in_size);
	return write(context->cmd_fd, &message, sizeof(message.header) + in_size) < 0 ? errno : 0;
}

static struct {
	struct ib_uverbs_create_cq_resp core;
	struct mthca_create_cq_resp driver;
} created;

static struct {
	struct ib_uverbs_alloc_pd_resp core;
	struct mthca_alloc_pd_resp driver;
} pd;

static void destroy_created_cq(void)
{
	struct ib_uverbs_destroy_cq_resp destroyed;
	struct ib_uverbs_destroy_cq destroy = { .response = (uintptr_t)&destroyed,
						.cq_handle = created.core.cq_handle };

	EXPECT(try_command(IB_USER_VERBS_CMD_DESTROY_CQ, &destroy, sizeof(destroy), sizeof(destroyed)), 0);
}

/* Returns the errno of the creation; a CQ that was created is destroyed again. */
static int try_create_cq(const struct create_cq *command, size_t size)
{
	int error = try_command(IB_USER_VERBS_CMD_CREATE_CQ, command, size, sizeof(created));

	if (!error)
		destroy_created_cq();
	return error;
}

static int try_alloc_pd(void)
{
	struct ib_uverbs_alloc_pd command = { .response = (uintptr_t)&pd };

	return try_command(IB_USER_VERBS_CMD_ALLOC_PD, &command, sizeof(command), sizeof(pd));
}

static void set_up(void)
{
	struct ib_uverbs_reg_mr_resp region;
	struct {
		struct ib_uverbs_reg_mr core;
		struct mthca_reg_mr driver;
	} reg_mr = { .core = { .response = (uintptr_t)&region, .length = PAGE,
			       .access_flags = IBV_ACCESS_LOCAL_WRITE } };

	context = open_context();
	no_access = mmap(NULL, 4 * getpagesize(), PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 3 * getpagesize();
	pages = no_access - 3 * PAGE;
	MUST(!mprotect(no_access, PAGE, PROT_NONE));
	EXPECT(try_alloc_pd(), 0);
	reg_mr.core.start = reg_mr.core.hca_va = (uintptr_t)pages;
	reg_mr.core.pd_handle = pd.core.pd_handle;
	EXPECT(try_command(IB_USER_VERBS_CMD_REG_MR, &reg_mr, sizeof(reg_mr), sizeof(region)), 0);

	good.core.response = (uintptr_t)&created;
	good.core.cqe = 7;
	good.core.comp_channel = -1;
	good.driver = (struct mthca_create_cq){
		.lkey = region.lkey,
		.pdn = pd.driver.pdn,
		.arm_db_page = (uintptr_t)pages + PAGE,
		.set_db_page = (uintptr_t)pages + 2 * PAGE,
		.arm_db_index = 0,
		.set_db_index = RECORDS_PER_PAGE,
	};
	EXPECT(try_create_cq(&good, sizeof(good)), 0);
}

#define SPOIL(member, value, error)                               \
	do {                                                      \
		struct create_cq bad = good;                      \
		bad.member = (value);                             \
		EXPECT(try_create_cq(&bad, sizeof(bad)), error);  \
		EXPECT(try_create_cq(&good, sizeof(good)), 0);    \
	} while (0)

static void truncated(void)
{
	set_up();
	EXPECT(try_create_cq(&good, sizeof(good) - 8), EINVAL);
	EXPECT(try_create_cq(&good, sizeof(good.core)), EINVAL);
}

/* The core's part of the response fits before the page that cannot be written. */
static void unwritable_response(void)
{
	set_up();
	SPOIL(core.response, (uintptr_t)no_access - sizeof(created.core), EFAULT);
}

static void doorbell_records(void)
{
	set_up();
	SPOIL(driver.arm_db_index, UINT32_MAX, EINVAL);
	SPOIL(driver.set_db_index, 1 << 20, EINVAL);
	good.driver.arm_db_index += 2 * RECORDS_PER_PAGE;
	SPOIL(driver.arm_db_page, good.driver.arm_db_page + 8, EINVAL);
	good.driver.arm_db_index += RECORDS_PER_PAGE;
	SPOIL(driver.arm_db_page, (uintptr_t)no_access, EFAULT);
	SPOIL(driver.arm_db_index, good.driver.set_db_index + 1, EINVAL);
}

/* The default profile has 256 KiB of records for each process. */
static void first_index_past_the_table(void)
{
	set_up();
	SPOIL(driver.arm_db_index, (256 << 10) / 8, EINVAL);
}

static void set_make_it_fail(bool value)
{
	FILE *file = MUST(fopen("/proc/self/make-it-fail", "w"));

	fprintf(file, "%d", value);
	EXPECT(fclose(file), 0);
}

/* The caller has arranged that a marked task gets no new DMA address. */
static void unmappable_doorbell(void)
{
	struct create_cq new_page;
	struct ibv_pd *pd;

	set_up();
	pd = MUST(ibv_alloc_pd(context));
	new_page = good;
	new_page.driver.arm_db_page = (uintptr_t)pages;
	new_page.driver.arm_db_index = 2 * RECORDS_PER_PAGE;

	set_make_it_fail(true);
	/* Regions use up the addresses that the IOMMU has cached. */
	for (int regions = 0; ibv_reg_mr(pd, pages, PAGE, 0); regions++)
		MUST(regions < 10000);
	EXPECT(try_create_cq(&good, sizeof(good)), 0);
	EXPECT(try_create_cq(&new_page, sizeof(new_page)), ENOMEM);
	set_make_it_fail(false);
	EXPECT(try_create_cq(&new_page, sizeof(new_page)), 0);
}

static void foreign_domain(void)
{
	set_up();
	SPOIL(driver.pdn, good.driver.pdn + 1000, EINVAL);
	SPOIL(driver.pdn, UINT32_MAX, EINVAL);
}

/* ib_core does not know that a CQ has a PD, so it lets the PD go first. */
static void outlived_domain(void)
{
	struct ib_uverbs_dealloc_pd dealloc;
	struct create_cq holder;

	set_up();
	EXPECT(try_alloc_pd(), 0);
	holder = good;
	holder.driver.pdn = pd.driver.pdn;
	dealloc.pd_handle = pd.core.pd_handle;
	EXPECT(try_command(IB_USER_VERBS_CMD_CREATE_CQ, &holder, sizeof(holder), sizeof(created)), 0);
	EXPECT(try_command(IB_USER_VERBS_CMD_DEALLOC_PD, &dealloc, sizeof(dealloc), 0), 0);

	while (!try_alloc_pd())
		MUST(pd.driver.pdn % PDS != holder.driver.pdn % PDS);
	destroy_created_cq();
	EXPECT(try_create_cq(&holder, sizeof(holder)), EINVAL);
	EXPECT(try_alloc_pd(), 0);
}

static void large_mapping(void)
{
	context = open_context();
	EXPECT(mmap(NULL, 2 * getpagesize(), PROT_WRITE, MAP_SHARED, context->cmd_fd, 0) == MAP_FAILED,
	       true);
	EXPECT(errno, EINVAL);
}

int main(int argc __attribute__((unused)), char **argv)
{
	static const struct test_case cases[] = {
		{ "truncated", truncated },
		{ "unwritable-response", unwritable_response },
		{ "doorbell-records", doorbell_records },
		{ "first-index-past-the-table", first_index_past_the_table },
		{ "unmappable-doorbell", unmappable_doorbell },
		{ "foreign-domain", foreign_domain },
		{ "outlived-domain", outlived_domain },
		{ "large-mapping", large_mapping },
	};

	return run_case(cases, ARRAY_SIZE(cases), argv[1]);
}
