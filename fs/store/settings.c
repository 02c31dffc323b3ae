#include "fs/store/settings.h"

#include <errno.h>
#include <inttypes.h>

#include "common/text.h"
#include "tensor/desc.h"

const char *const tfs_setting_names[TFS_SETTINGS] = {
	[TFS_SETTING_TIMEOUT_MS] = "timeout", [TFS_SETTING_SPACE] = "device",
	[TFS_SETTING_TTL_MS] = "ttl",	      [TFS_SETTING_COPIES] = "copies",
	[TFS_SETTING_CACHE] = "cache",	      [TFS_SETTING_QUOTA] = "quota",
};

enum tfs_setting tfs_setting_find(const char *name)
{
	enum tfs_setting setting = 0;

	while (setting < TFS_SETTINGS && strcmp(name, tfs_setting_names[setting]) != 0)
		setting++;
	return setting;
}

int tfs_setting_parse(enum tfs_setting setting, const char *text, uint64_t *value,
		      struct tfs_why *why)
{
	const char *example = NULL;
	uint32_t space = 0;

	if (setting == TFS_SETTING_COPIES) {
		if (tfs_parse_u64(text, value) || !*value || *value > TFS_COPIES_MAX)
			example = "a number from 1 to 32";
	} else if (setting == TFS_SETTING_CACHE) {
		if (tfs_parse_u64(text, value) || *value > 1)
			example = "0 or 1";
	} else if (setting == TFS_SETTING_QUOTA) {
		if (tfs_parse_size(text, value))
			example = "a size such as 4G, or 0 for none";
	} else if (setting == TFS_SETTING_SPACE) {
		if (tfs_parse_space(text, &space))
			example = "cpu, cuda:N or auto";
		*value = space;
	} else if (tfs_parse_seconds(text, value)) {
		example = "seconds";
	}
	return example ? tfs_fail(why, -EINVAL, "'%.80s' is not a value for %s; give %s", text,
				  tfs_setting_names[setting], example)
		       : 0;
}

void tfs_setting_print(const struct tfs_store *store, const char *step, enum tfs_setting setting,
		       struct tfs_buf *out)
{
	const uint64_t defaults[TFS_SETTINGS] = {
		[TFS_SETTING_TIMEOUT_MS] = store->config->timeout_ms,
		[TFS_SETTING_COPIES] = store->config->copies,
	};
	uint64_t value =
		tfs_step_setting(tfs_core_step(store->core, step), setting, defaults[setting]);

	if (setting >= TFS_SETTING_COPIES)
		tfs_buf_printf(out, "%" PRIu64, value);
	else if (setting == TFS_SETTING_SPACE)
		tfs_buf_printf(out, "%s", tfs_space_text((uint32_t)value).text);
	else
		tfs_buf_printf(out, "%s", tfs_seconds_text(value).text);
}
