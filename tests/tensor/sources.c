/* Telling files apart, and the index of a sharded model. */
#include "tensor/formats/kind.h"
#include "tensor/formats/shards.h"
#include "tests/fixtures/unit.h"

static void a_length_that_starts_like_another_format_is_still_safetensors(void **state)
{
	static const char *const starts[] = { "\x80\x02", "{\"", "\x1f\x8b", "PK\x03\x04" };

	for (size_t i = 0; i < TFS_COUNT(starts); i++) {
		char file[9] = { [8] = '{' };
		enum tfs_kind kind;

		memcpy(file, starts[i], strlen(starts[i]));
		assert_int_equal(tfs_kind_of((struct tfs_bytes){ file, sizeof(file) }, &kind, NULL),
				 0);
		assert_int_equal(kind, TFS_KIND_SAFETENSORS);
	}
}

static void json_with_a_brace_in_the_ninth_byte_is_an_index(void **state)
{
	enum tfs_kind kind;

	assert_int_equal(tfs_kind_of(unit_bytes("{\"meta\":{}}"), &kind, NULL), 0);
	assert_int_equal(kind, TFS_KIND_INDEX);
}

static void an_index_is_grouped_by_shard(void **state)
{
	const char *index = TFS_BYTE_ORDER_MARK
		"{\"metadata\": {\"total_size\": 99999999999999999999},\r\n"
		" \"weight_map\": {\"a\": \"one\", \"b\": \"sub/..two\", \"c\": \"one\"}}";
	json_t *shards;

	assert_int_equal(tfs_shards_parse(unit_bytes(index), &shards, NULL), 0);

	char *text = json_dumps(shards, JSON_COMPACT);

	assert_string_equal(text, "{\"one\":[\"a\",\"c\"],\"sub/..two\":[\"b\"]}");
	free(text);
	json_decref(shards);
}

static void an_index_cannot_lead_out_of_its_folder(void **state)
{
	static const char *const shards[] = { "\"/x\"", "\"../x\"", "\"a//../../x\"", "\"\"", "7" };

	for (size_t i = 0; i < TFS_COUNT(shards); i++) {
		struct tfs_why why;
		char index[64];
		json_t *parsed;

		snprintf(index, sizeof(index), "{\"weight_map\": {\"w\": %s}}", shards[i]);
		assert_int_equal(tfs_shards_parse(unit_bytes(index), &parsed, &why), -EINVAL);
		assert_contains(why.text, "its own folder");
	}
}

static void a_shard_names_how_many_there_are(void **state)
{
	assert_int_equal(tfs_shards_promised("model-00001-of-00019.safetensors"), 19);
	assert_int_equal(tfs_shards_promised("model-00001-of-00019.bin"), 0);
	assert_int_equal(tfs_shards_promised("step-19.safetensors"), 0);
	assert_int_equal(tfs_shards_promised("-1.safetensors"), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_length_that_starts_like_another_format_is_still_safetensors),
		cmocka_unit_test(json_with_a_brace_in_the_ninth_byte_is_an_index),
		cmocka_unit_test(an_index_is_grouped_by_shard),
		cmocka_unit_test(an_index_cannot_lead_out_of_its_folder),
		cmocka_unit_test(a_shard_names_how_many_there_are),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
